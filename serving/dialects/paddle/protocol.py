"""GeneralModelService's endpoints, and its calls over HTTP and gRPC."""

import asyncio

import grpc

from serving.core.dialect import MAX_GRPC_DETAILS, VERSION_HEADER, Backend, Bytes, Endpoints, HttpExchange
from serving.core.errors import ServingError
from serving.core.request import Cancellable, Predictor
from serving.dialects.paddle.baidu_std import BaiduStd
from serving.dialects.paddle.inference import JSON, METHODS, PROTOBUF, SERVICE, STATUSES, Inference
from serving.dialects.paddle.naming import NamedModels
from serving.dialects.paddle.settings import read_settings

GrpcOutcome = asyncio.Future[tuple[str, bytes] | ServingError]  # a version and a reply

_PROTOBUF_TYPES = (b"application/proto", b"application/x-protobuf")
_ERROR_HEAD = (
    b"content-type: text/plain; charset=utf-8\r\nx-content-type-options: nosniff\r\nx-bd-error-code: %d\r\n"
)


class _HttpInference(Inference):
    __slots__ = ("exchange",)
    exchange: HttpExchange

    def _answer(self, version: str, parts: list[Bytes]) -> None:
        self.exchange.respond(200, self._codec.head % version.encode(), parts, self._codec.is_text)

    def _refuse(self, error: ServingError) -> None:
        _refuse_over_http(self.exchange, error)


def _refuse_over_http(exchange: HttpExchange, error: ServingError) -> None:
    status = STATUSES[type(error)]
    exchange.respond(status.http, _ERROR_HEAD % status.brpc, [f"{error}\n".encode()])


class _GrpcInference(Inference):
    __slots__ = ("outcome",)
    outcome: GrpcOutcome

    def _answer(self, version: str, parts: list[Bytes]) -> None:
        if not self.outcome.done():
            self.outcome.set_result((version, b"".join(parts)))

    def _refuse(self, error: ServingError) -> None:
        if not self.outcome.done():
            self.outcome.set_result(error)


class _Service:
    method = b"POST"

    def __init__(self, predictor: Predictor, model: str) -> None:
        self._predictor = predictor
        self._model = model

    def handle(self, exchange: HttpExchange) -> None:
        # The documented curl calls set no type of their own, so all that is not protobuf is JSON.
        is_protobuf = exchange.headers.get(b"content-type", b"").lower().startswith(_PROTOBUF_TYPES)
        inference = _HttpInference(self._predictor, PROTOBUF if is_protobuf else JSON)
        inference.exchange, exchange.work = exchange, inference
        inference.start(exchange.body, self._model)

    def refuse(self, exchange: HttpExchange, error: ServingError) -> None:
        _refuse_over_http(exchange, error)

    async def handle_grpc(self, body: bytes, context: "grpc.aio.ServicerContext[bytes, bytes]") -> bytes:
        inference = _GrpcInference(self._predictor, PROTOBUF)
        inference.outcome = asyncio.get_running_loop().create_future()
        inference.start(body, self._model, context.time_remaining())
        return await finish_grpc_call(inference.outcome, inference, context)


async def finish_grpc_call(
    awaited: GrpcOutcome, work: Cancellable, context: "grpc.aio.ServicerContext[bytes, bytes]"
) -> bytes:
    try:
        outcome = await awaited
    except asyncio.CancelledError:
        work.cancel()
        raise
    if isinstance(outcome, ServingError):
        # Not `abort`: grpcio keeps its exception, which ties the body into a reference cycle.
        context.set_code(STATUSES[type(outcome)].grpc)
        context.set_details(str(outcome).encode()[:MAX_GRPC_DETAILS].decode(errors="ignore"))
        return b""
    version, reply = outcome
    if version:
        context.set_trailing_metadata(((VERSION_HEADER, version),))
    return reply


def endpoints(backend: Backend, role: str) -> Endpoints:
    if role == "metrics":
        return Endpoints()
    is_own = backend.config.dialect == "paddle"
    predictor: Predictor = backend if is_own else NamedModels(backend)
    model = read_settings(backend.config).name if is_own else ""
    service = _Service(predictor, model)
    handler: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(service.handle_grpc)
    paths = [f"/{name}/{method}".encode() for name in (SERVICE.name, SERVICE.full_name) for method in METHODS]
    return Endpoints(
        http=dict.fromkeys(paths, service),
        grpc={} if role == "http" else {SERVICE.full_name: dict.fromkeys(METHODS, handler)},
        framings=[BaiduStd(predictor, model)],
    )
