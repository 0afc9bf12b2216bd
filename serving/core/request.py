"""A request and its outcome, as every dialect and engine sees them."""

import math
from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from serving.core.declaration import Served
from serving.core.errors import ServingError
from serving.core.tensor import NamedTensor

Parameters = dict[str, str | int | float | bool]
Scope = tuple[int, int]  # a gateway, and its number for one release of a graph


class SequenceStep(Struct, frozen=True, array_like=True):
    key: int | str
    start: bool = False
    end: bool = False


class Request(Struct, gc=False):
    """Tensors or an opaque payload, for one model."""

    model: str
    inputs: Sequence[NamedTensor] = ()
    outputs: Sequence[str] = ()  # by alias or name; empty means all
    label: str = ""  # empty is the model's default route
    payload: bytes | None = None
    parameters: Parameters | None = None
    sequence: SequenceStep | None = None
    deadline: float = math.inf  # on time.monotonic(), which all processes share
    # Paddle's clients add or omit the batch axis by habit, and send bytes as strings.
    coerce: bool = False
    name: str = ""  # the client's id for it
    priority: int = 0  # 0 is the model's default
    queue_timeout: float = 0.0
    scope: Scope | None = None  # a step that calls a model passes its own on, to meet the same release
    parts: int = 1  # above 1 it is a bundle: so many requests alike, with their rows stacked
    bundle_fate: Literal["", "failed", "lost"] = ""  # of the one that it was in; "lost" with its worker


class Response(Struct, gc=False):
    version: str
    outputs: Sequence[NamedTensor] = ()
    payload: bytes | None = None
    run_started_us: int = 0  # epoch microseconds
    run_ended_us: int = 0
    parameters: Parameters | None = None
    served: Served | None = None  # always there in what a server's predictor gives
    last: bool = True  # if not, more replies may follow
    bundle_rows: int = 0  # the most in a bundle that its worker takes, if it had company there


class Sink(Protocol):
    """Receives a request's zero or more replies, and then exactly one end. Neither method may raise."""

    def reply(self, response: Response) -> None: ...

    def end(self, error: ServingError | None) -> None: ...


class Cancellable(Protocol):
    def cancel(self) -> None: ...


class Predictor(Protocol):
    def submit(self, request: Request, sink: Sink) -> Cancellable:
        """Never raises: every outcome reaches the sink, perhaps before this returns."""
