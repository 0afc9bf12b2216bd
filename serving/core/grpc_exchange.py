"""A unary gRPC method that answers by callback, which the native transport runs without a task."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import grpc

from serving.core.dialect import ID_HEADER, MAX_GRPC_DETAILS, VERSION_HEADER, Bytes
from serving.core.request import Cancellable


class GrpcExchange(Protocol):
    """One call that awaits its reply. Whatever follows that reply, or the client's leaving, is ignored."""

    work: Cancellable | None  # cancelled if the client goes away
    request_id: str  # for the trailers, if it is set

    def header(self, name: str) -> str: ...

    def peer(self) -> str: ...

    def time_remaining(self) -> float | None: ...

    def invocation_metadata(self) -> Iterable[tuple[str, str | bytes]]: ...

    def respond(self, version: str, parts: Sequence[Bytes]) -> None: ...

    def refuse(self, code: grpc.StatusCode, details: str) -> None: ...


def shortened(details: str) -> str:
    return details.encode()[:MAX_GRPC_DETAILS].decode(errors="ignore")


class _Awaited:
    __slots__ = ("_context", "invocation_metadata", "reply", "request_id", "time_remaining", "work")

    def __init__(self, context: Any) -> None:
        self.work: Cancellable | None = None
        self.reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self.time_remaining, self.invocation_metadata = context.time_remaining, context.invocation_metadata
        self.request_id = ""
        self._context = context

    def header(self, name: str) -> str:
        return next((value for key, value in self.invocation_metadata() or () if key == name), "")

    def peer(self) -> str:
        return str(self._context.peer())

    def respond(self, version: str, parts: Sequence[Bytes]) -> None:
        if not self.reply.done():
            trailers = (VERSION_HEADER, version), (ID_HEADER, self.request_id)
            self._context.set_trailing_metadata([each for each in trailers if each[1]])
            self.reply.set_result(b"".join(parts))

    def refuse(self, code: grpc.StatusCode, details: str) -> None:
        """Not by `abort`: grpcio keeps its exception, which ties the body into a reference cycle."""
        if not self.reply.done():
            self._context.set_code(code)
            self._context.set_details(shortened(details))
            self.respond("", ())


class ExchangeMethod:
    def __init__(self, handle: Callable[[Bytes, GrpcExchange], None]) -> None:
        self.handle = handle

    async def __call__(self, body: bytes, context: Any) -> bytes:
        exchange = _Awaited(context)
        try:
            self.handle(body, exchange)
            return await exchange.reply
        except asyncio.CancelledError:
            if exchange.work is not None:
                exchange.work.cancel()
            raise
        finally:
            exchange.work = None  # it refers back to the exchange


def exchange_method(handle: Callable[[Bytes, GrpcExchange], None]) -> "grpc.RpcMethodHandler[Any, Any]":
    return grpc.unary_unary_rpc_method_handler(ExchangeMethod(handle))
