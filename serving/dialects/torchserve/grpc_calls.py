"""What every gRPC method does: it checks the size, parses, and turns errors into statuses."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from serving.core.dialect import MAX_GRPC_DETAILS
from serving.core.errors import InvalidRequest, ServingError
from serving.dialects.torchserve.errors import fault_of
from serving.dialects.torchserve.front import Front

M = TypeVar("M", bound=Message)
Context = Any  # grpc.aio.ServicerContext
Handler = Any  # grpc.RpcMethodHandler

_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    405: grpc.StatusCode.PERMISSION_DENIED,
    409: grpc.StatusCode.ALREADY_EXISTS,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    501: grpc.StatusCode.UNIMPLEMENTED,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
}


class Methods:
    """Makes the methods of a service of the inference or the management API."""

    def __init__(self, front: Front, api: str) -> None:
        self._front = front
        self._api = api

    def unary(self, kind: type[M], answer: Callable[[M, Context], Awaitable[Message]]) -> Handler:
        async def handle(body: bytes, context: Context) -> bytes:
            try:
                return (await answer(self.parse(kind, body), context)).SerializeToString()
            except ServingError as error:
                self._fail(context, error)
                return b""

        return grpc.unary_unary_rpc_method_handler(handle)

    def streaming(self, answer: Callable[[AsyncIterator[bytes]], AsyncIterator[Message]]) -> Handler:
        """On the wire a lone request is a stream of one."""

        async def handle(bodies: AsyncIterator[bytes], context: Context) -> None:
            try:
                async for reply in answer(bodies):
                    await context.write(reply.SerializeToString())
            except ServingError as error:
                self._fail(context, error)

        return grpc.stream_stream_rpc_method_handler(handle)

    def parse(self, kind: type[M], body: bytes) -> M:
        try:
            return kind.FromString(body)
        except DecodeError:
            raise InvalidRequest(f"The message is not a {kind.__name__}.") from None

    def status(self, error: ServingError) -> tuple[grpc.StatusCode, str]:
        status, kind, message = fault_of(error)
        usual = grpc.StatusCode.FAILED_PRECONDITION if status < 500 else grpc.StatusCode.INTERNAL
        code = _CODES.get(status, usual)
        if kind == "InvalidKeyException" and status == 400:
            code = grpc.StatusCode.PERMISSION_DENIED
        elif kind.startswith("Model") and self._api == "inference":  # as TorchServe's clients expect
            code = grpc.StatusCode.INTERNAL
        return code, f"{message.encode()[:MAX_GRPC_DETAILS].decode(errors='ignore')}\n{kind}"

    def _fail(self, context: Context, error: ServingError) -> None:
        code, details = self.status(error)
        context.set_code(code)
        context.set_details(details)
