"""Passes gRPC calls from Ray to the replica's server as bytes, which nothing on the way decodes."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple

import grpc

from serving.ray_serve.launch import HOST

# No management calls: each would reach only one replica.
_SERVICES = {
    "baidu.paddle_serving.predictor.general_model.GeneralModelService": ("inference",),
    "inference.GRPCInferenceService": (
        *("ModelInfer", "ModelStreamInfer", "ModelConfig", "ModelMetadata", "ModelReady"),
        *("ServerLive", "ServerMetadata", "ServerReady"),
    ),
    "org.pytorch.serve.grpc.inference.InferenceAPIsService": ("Ping", "Predictions", "StreamPredictions"),
}
_STREAMS = {"ModelStreamInfer": "stream_stream", "StreamPredictions": "unary_stream"}
_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


class _Encoded(NamedTuple):
    """Ray takes a reply for a protobuf message."""

    content: bytes

    def SerializeToString(self) -> bytes:
        return self.content


def add_services(servicer: object, server: grpc.Server) -> None:
    """For Ray's `grpc_servicer_functions`. Its proxy replaces each handler by its own routing."""
    for service, methods in _SERVICES.items():
        handlers = {
            name: getattr(grpc, f"{_STREAMS.get(name, 'unary_unary')}_rpc_method_handler")(
                getattr(servicer, name)
            )
            for name in methods
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])


class GrpcRelay:
    """Ray calls the replica's method that has the name of the gRPC method."""

    def connect(self, port: int) -> None:
        self.channel: Any = grpc.aio.insecure_channel(f"{HOST}:{port}", _OPTIONS)


def _unary(path: str) -> Callable[..., Awaitable[_Encoded]]:
    async def relay(self: GrpcRelay, request: bytes, grpc_context: Any) -> _Encoded:
        call = self.channel.unary_unary(path)(request, metadata=grpc_context.invocation_metadata())
        await _copy_status(call, grpc_context)
        return _Encoded(await call if await call.code() is grpc.StatusCode.OK else b"")

    return relay


def _streaming(path: str, kind: str) -> Callable[..., AsyncIterator[_Encoded]]:
    async def relay(self: GrpcRelay, request: Any, grpc_context: Any) -> AsyncIterator[_Encoded]:
        call = getattr(self.channel, kind)(path)(request, metadata=grpc_context.invocation_metadata())
        try:
            async for reply in call:
                yield _Encoded(reply)
        except grpc.aio.AioRpcError:
            await _copy_status(call, grpc_context)
            raise
        finally:
            call.cancel()

    return relay


async def _copy_status(call: grpc.aio.Call, context: Any) -> None:
    """Waits for the call's end."""
    try:
        context.set_code(await call.code())
        context.set_details(await call.details())
        context.set_trailing_metadata(list(await call.trailing_metadata()))
    finally:
        call.cancel()  # if the client has left


for _service, _methods in _SERVICES.items():
    for _name in _methods:
        _path = f"/{_service}/{_name}"
        setattr(GrpcRelay, _name, _streaming(_path, _STREAMS[_name]) if _name in _STREAMS else _unary(_path))
