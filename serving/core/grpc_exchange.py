"""A unary gRPC method that answers by callback, as HTTP endpoints do."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

import grpc

from serving.core.dialect import MAX_GRPC_DETAILS, VERSION_HEADER, Bytes
from serving.core.request import Cancellable


def shortened(details: str) -> str:
    return details.encode()[:MAX_GRPC_DETAILS].decode(errors="ignore")


class GrpcExchange:
    """One call that awaits its reply. Whatever follows that reply, or the client's leaving, is ignored."""

    __slots__ = ("_context", "invocation_metadata", "reply", "time_remaining", "work")

    def __init__(self, context: Any) -> None:
        self.work: Cancellable | None = None  # cancelled if the client goes away
        self.reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self.time_remaining, self.invocation_metadata = context.time_remaining, context.invocation_metadata
        self._context = context

    def respond(self, version: str, parts: Sequence[Bytes]) -> None:
        if not self.reply.done():
            if version:
                self._context.set_trailing_metadata(((VERSION_HEADER, version),))
            self.reply.set_result(b"".join(parts))

    def refuse(self, code: grpc.StatusCode, details: str) -> None:
        """Not by `abort`: grpcio keeps its exception, which ties the body into a reference cycle."""
        if not self.reply.done():
            self._context.set_code(code)
            self._context.set_details(shortened(details))
            self.reply.set_result(b"")


def exchange_method(handle: Callable[[Bytes, GrpcExchange], None]) -> "grpc.RpcMethodHandler[Any, Any]":
    async def answer(body: bytes, context: Any) -> bytes:
        exchange = GrpcExchange(context)
        try:
            handle(body, exchange)
            return await exchange.reply
        except asyncio.CancelledError:
            if exchange.work is not None:
                exchange.work.cancel()
            raise
        finally:
            exchange.work = None  # it refers back to the exchange

    return grpc.unary_unary_rpc_method_handler(answer)
