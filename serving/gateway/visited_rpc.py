"""gRPC calls and a dialect's own frames as visits."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote

import grpc

from serving.core.dialect import ID_HEADER, Bytes, FramedExchange, Framing
from serving.core.errors import ServingError
from serving.core.grpc_exchange import ExchangeMethod, GrpcExchange, exchange_method
from serving.core.request import Cancellable
from serving.gateway.visited_http import W3C_HEADERS, NewRecord
from serving.gateway.visits import Visit, current, usable_id
from serving.router.tallies import error_replies

_OK = grpc.StatusCode.OK
_KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")


def visited_method(path: str, handler: Any, new_record: NewRecord | None) -> Any:
    """The handler's behaviour must be a coroutine function, which writes a stream through its context."""
    if isinstance(handler.unary_unary, ExchangeMethod):
        return exchange_method(partial(_visit, path, handler.unary_unary.handle, new_record))
    kind = next(kind for kind in _KINDS if getattr(handler, kind))
    behaviour: Callable[[Any, Any], Awaitable[Any]] = getattr(handler, kind)

    async def answer(body: Any, context: Any) -> Any:
        metadata = dict(context.invocation_metadata() or ())
        visit = Visit(id=usable_id(metadata[ID_HEADER]) if ID_HEADER in metadata else "")
        if new_record is not None:
            carrier = {name: metadata.get(name, "") for name in W3C_HEADERS}
            visit.record = new_record("grpc", path, _address(context.peer()), carrier)
        current.set(visit)  # each call is a task, with a context of its own
        code = grpc.StatusCode.CANCELLED
        try:
            reply = await behaviour(body, context)
            code = context.code() or grpc.StatusCode.OK
            context.set_trailing_metadata((*context.trailing_metadata(), (ID_HEADER, visit.named())))
            return reply
        except Exception:
            code = context.code() or grpc.StatusCode.UNKNOWN
            raise
        finally:
            _end(visit, code, context.details() or "")

    return getattr(grpc, f"{kind}_rpc_method_handler")(
        answer, handler.request_deserializer, handler.response_serializer
    )


class _VisitedExchange(Visit, eq=False):
    """Stands between a method and its call. It is that call's work, so it hears of a cancellation."""

    call: GrpcExchange
    work: Cancellable | None = None
    request_id: str = ""
    has_ended: bool = False

    def header(self, name: str) -> str:
        return self.call.header(name)

    def peer(self) -> str:
        return self.call.peer()

    def time_remaining(self) -> float | None:
        return self.call.time_remaining()

    def invocation_metadata(self) -> Iterable[tuple[str, str | bytes]]:
        return self.call.invocation_metadata()

    def respond(self, version: str, parts: Sequence[Bytes]) -> None:
        if self._ends(_OK):
            self.call.respond(version, parts)

    def refuse(self, code: grpc.StatusCode, details: str) -> None:
        if self._ends(code, details):
            self.call.refuse(code, details)

    def cancel(self) -> None:
        work = self.work
        if self._ends(grpc.StatusCode.CANCELLED) and work is not None:
            work.cancel()

    def _ends(self, code: grpc.StatusCode, details: str = "") -> bool:
        if self.has_ended:
            return False
        self.has_ended, self.work, self.call.work = True, None, None  # each refers back to this
        self.call.request_id = self.named()
        if code is not _OK or self.record is not None:
            _end(self, code, details)
        return True


def _visit(
    path: str,
    handle: Callable[[Bytes, GrpcExchange], None],
    new_record: NewRecord | None,
    body: Bytes,
    call: GrpcExchange,
) -> None:
    given = call.header(ID_HEADER)
    visit = call.work = _VisitedExchange(call, id=given and usable_id(given))
    if new_record is not None:
        carrier = {name: call.header(name) for name in W3C_HEADERS}
        visit.record = new_record("grpc", path, _address(call.peer()), carrier)
    token = current.set(visit)
    try:
        handle(body, visit)
    finally:
        current.reset(token)
        if visit.has_ended:
            visit.work = None


def _end(visit: Visit, code: grpc.StatusCode, details: str) -> None:
    if code is not _OK:
        error_replies[f"grpc {code.name}"] += 1
        if code in (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN) and not visit.failure:
            visit.fail("", details)
    visit.close(code.name, code is not _OK)


def _address(peer: str) -> str:
    """A relayed call's is unknown."""
    scheme, _, rest = unquote(peer).partition(":")
    return rest.rpartition(":")[0].strip("[]") if scheme in ("ipv4", "ipv6") else ""


class _FramedVisit(Visit, eq=False):
    def request_ended(self, error: ServingError | None) -> None:
        self.close(type(error).__name__ if error else "OK", error is not None)


class RecordedFraming:
    """A frame has no place for an id, so it is a visit only for the access log and the traces."""

    def __init__(self, framing: Framing, new_record: NewRecord) -> None:
        self._framing = framing
        self._protocol = type(framing).__module__.rpartition(".")[2]  # each is named after its protocol
        self._new_record = new_record

    def __getattr__(self, name: str) -> Any:
        return getattr(self._framing, name)

    def handle(self, exchange: FramedExchange) -> None:
        token = current.set(self._new_visit())
        try:
            self._framing.handle(exchange)
        finally:
            current.reset(token)

    def refuse(self, exchange: FramedExchange, error: ServingError) -> None:
        self._new_visit().request_ended(error)
        self._framing.refuse(exchange, error)

    def _new_visit(self) -> Visit:
        return _FramedVisit(record=self._new_record(self._protocol, "frame", "", {}))
