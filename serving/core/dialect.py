"""What a dialect provides, and what the transports offer it in return."""

import argparse
import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from serving.core.access import Headers, OwnCheck, Right
from serving.core.config import ServerConfig
from serving.core.declaration import Declaration, Served
from serving.core.errors import ServingError
from serving.core.fleet import ModelState
from serving.core.request import Cancellable, Predictor
from serving.core.signature import Signature
from serving.core.spec import ModelFiles, ModelSpec
from serving.core.wiring import Wiring

if TYPE_CHECKING:
    from grpc import RpcMethodHandler, StatusCode

Bytes = bytes | bytearray | memoryview
GrpcServices = Mapping[str, Mapping[str, "RpcMethodHandler[Any, Any]"]]  # by service, then method

VERSION_HEADER = "x-model-version"
ID_HEADER = "x-request-id"
MAX_GRPC_DETAILS = 1500  # clients drop a call whose trailers pass 8 KB, and each byte may be escaped


class HttpExchange(Protocol):
    """One HTTP request, whole and decompressed, that awaits its reply."""

    method: bytes
    url: bytes  # as sent, with its query
    headers: dict[bytes, bytes]  # names in lower case
    header_names: list[bytes]  # as the client spelt them
    keep_alive: bool
    body: Bytes
    work: Cancellable | None  # cancelled if the client goes away

    def respond(self, status: int, head: bytes, body: Sequence[Bytes], compressible: bool = False) -> None:
        """`head` is complete header lines. `compressible` says that gzip would repay its time."""

    def begin_stream(self, status: int, head: bytes) -> None:
        """In place of `respond`. `end_stream` must follow."""

    def stream(self, chunk: bytes) -> None:
        """A client that falls far behind loses its connection."""

    def end_stream(self, is_whole: bool = True) -> None:
        """If it is not whole, the connection is cut so that the client can tell."""


class HttpEndpoint(Protocol):
    """One that has a true `negotiates_encoding` also takes deflate, and compresses whenever it is asked."""

    method: bytes  # empty for any

    def handle(self, exchange: HttpExchange) -> None: ...

    def refuse(self, exchange: HttpExchange, error: ServingError) -> None:
        """Answers with an error, in the dialect's own form."""


class FramedExchange(Protocol):
    """One frame that awaits its reply."""

    header: bytes
    body: Bytes
    work: Cancellable | None  # cancelled if the client goes away

    def inflate(
        self, body: Bytes, then: Callable[[Bytes], None], fail: Callable[[ServingError], None]
    ) -> None:
        """Undoes gzip, within the limits on bodies."""

    def deflate(
        self, parts: Sequence[Bytes], then: Callable[[bytes], None], fail: Callable[[ServingError], None]
    ) -> None: ...

    def respond(self, parts: Sequence[Bytes] | None) -> None:
        """Sends a whole frame. None says that no reply can be addressed, and ends the connection."""


class Framing(Protocol):
    """A dialect's own transport, whose frames have a header of fixed size that gives the body's."""

    prefix: bytes  # how a connection begins; neither HTTP nor gRPC may begin so
    header_bytes: int
    envelope_bytes: int  # how much of a body `credentials` and `refuse` need

    def body_size(self, header: bytes) -> int | None:
        """None if this is no header, which ends the connection."""

    def credentials(self, exchange: FramedExchange) -> Headers:
        """Those in its envelope, as if they were HTTP's headers."""

    def handle(self, exchange: FramedExchange) -> None: ...

    def refuse(self, exchange: FramedExchange, error: ServingError) -> None: ...


@dataclass(frozen=True)
class Endpoints:
    http: Mapping[bytes, HttpEndpoint] = field(default_factory=dict)  # by path
    # For other paths, given without a query or a final slash and still percent-encoded. Results are cached.
    find_http: Callable[[bytes], HttpEndpoint | None] | None = None
    grpc: GrpcServices = field(default_factory=dict)
    framings: Sequence[Framing] = ()
    # By path: as above, `/service/method` for gRPC, and empty for a framing.
    right: Callable[[bytes], Right] = lambda _: "manage"
    # These two hold for all that the port speaks, and only the first dialect's count.
    own_check: Callable[[bytes], OwnCheck] | None = None
    grpc_refusal: "Callable[[ServingError], tuple[StatusCode, str]] | None" = None


class Backend(Predictor, Protocol):
    """What a gateway offers to a protocol, on its event loop. An empty label is the default route."""

    config: ServerConfig
    notice: bytes  # the last that the manager announced
    is_leaving: bool  # the server has been told to stop, though it may still take requests
    stopping: asyncio.Event  # the stop waits for every gRPC call, so an open stream must then end itself

    @property
    def ready(self) -> bool:
        """Every route has a worker, and the server is not stopping."""

    def labels(self) -> Mapping[str, Sequence[str]]:
        """Every route, by model."""

    def served(self, model: str, label: str) -> Served | None:
        """None while its first version loads. Raises `NotFound`. A request may yet meet a later version."""

    def has_worker(self, model: str, label: str) -> bool: ...

    async def overview(self) -> list[ModelState]: ...

    async def ask(self, question: bytes) -> bytes:
        """Puts a question to the manager of the server's own dialect. Raises `ServingError`."""


class WireProtocol(Protocol):
    """A dialect's `protocol` module, which only gateways import."""

    def endpoints(self, backend: Backend, role: str) -> Endpoints: ...


class Signatures(Protocol):
    """A dialect's `signature` module, for gateways and workers."""

    def signature(self, declaration: Declaration) -> Signature: ...

    def wiring(self, declaration: Declaration) -> Wiring:
        """For a graph whose answer is made of whole replies. The others pass tensors by name."""


class CommandLine(Protocol):
    """A dialect's `settings` module."""

    DEFAULT_PORT: int

    def build_parser(self, program: str) -> argparse.ArgumentParser: ...

    def server_config(self, flags: argparse.Namespace) -> ServerConfig:
        """Raises `ValueError`, with a message for the user."""


class Rehearsal(Protocol):
    """A dialect's `rehearsal` module."""

    def command_lines(self, release: Path, scratch: Path) -> list[list[str]]:
        """The flags of servers that would serve all of it. There are none if it is not in this layout."""


class Converter(Protocol):
    """A dialect's `converter` module. `graph` and `params` are file names, if the user gave them.

    It raises `ValueError` or `LoadError`, with a message for the user, and writes nothing.
    """

    def find_source(self, folder: Path, graph: str | None, params: str | None) -> ModelFiles: ...

    def model_files(
        self, files: ModelFiles, stored: Sequence[str], graph: str | None, params: str | None
    ) -> Mapping[str, Sequence[str]]:
        """Each file of the server's folder, with the source's files that are joined to make it."""

    def configs(
        self, files: ModelFiles, spec: ModelSpec, feed_aliases: str | None, fetch_aliases: str | None
    ) -> tuple[str, bytes]:
        """The config as text, and in binary."""

    def config_files(self, server: Path, client: Path, text: str, binary: bytes) -> Mapping[Path, bytes]: ...
