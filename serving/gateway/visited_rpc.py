"""gRPC calls and a dialect's own frames as visits."""

from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import unquote

import grpc

from serving.core.dialect import FramedExchange, Framing
from serving.core.errors import ServingError
from serving.gateway.visited_http import W3C_HEADERS, NewRecord
from serving.gateway.visits import ID_HEADER, Visit, current, usable_id
from serving.router.tallies import error_replies

_KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")


def visited_method(path: str, handler: Any, new_record: NewRecord | None) -> Any:
    """The handler's behaviour must be a coroutine function, which writes a stream through its context."""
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
            if is_error := code is not grpc.StatusCode.OK:
                error_replies[f"grpc {code.name}"] += 1
                if code in (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN) and not visit.failure:
                    visit.fail("", context.details() or "")
            if visit.record is not None:
                visit.close(code.name, is_error)

    return getattr(grpc, f"{kind}_rpc_method_handler")(
        answer, handler.request_deserializer, handler.response_serializer
    )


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
