"""GeneralModelService's endpoints, and its calls over HTTP and gRPC."""

from serving.core.access import challenge
from serving.core.dialect import Backend, Bytes, Endpoints, HttpExchange
from serving.core.errors import ServingError
from serving.core.grpc_exchange import GrpcExchange, exchange_method
from serving.core.request import Predictor
from serving.dialects.paddle.baidu_std import BaiduStd
from serving.dialects.paddle.inference import JSON, METHODS, PROTOBUF, SERVICE, STATUSES, Inference
from serving.dialects.paddle.naming import NamedModels
from serving.dialects.paddle.settings import read_settings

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
    exchange.respond(status.http, _ERROR_HEAD % status.brpc + challenge(error), [f"{error}\n".encode()])


class _GrpcInference(Inference):
    __slots__ = ("exchange",)
    exchange: GrpcExchange

    def _answer(self, version: str, parts: list[Bytes]) -> None:
        self.exchange.respond(version, parts)

    def _refuse(self, error: ServingError) -> None:
        self.exchange.refuse(STATUSES[type(error)].grpc, str(error))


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

    def handle_grpc(self, body: Bytes, exchange: GrpcExchange) -> None:
        inference = _GrpcInference(self._predictor, PROTOBUF)
        inference.exchange, exchange.work = exchange, inference
        inference.start(body, self._model, exchange.time_remaining())


def endpoints(backend: Backend, role: str) -> Endpoints:
    if role == "metrics":
        return Endpoints()
    is_own = backend.config.dialect == "paddle"
    predictor: Predictor = backend if is_own else NamedModels(backend)
    model = read_settings(backend.config).name if is_own else ""
    service = _Service(predictor, model)
    handler = exchange_method(service.handle_grpc)
    paths = [f"/{name}/{method}".encode() for name in (SERVICE.name, SERVICE.full_name) for method in METHODS]
    return Endpoints(
        http=dict.fromkeys(paths, service),
        grpc={} if role == "http" else {SERVICE.full_name: dict.fromkeys(METHODS, handler)},
        framings=[BaiduStd(predictor, model)],
        right=lambda _: "predict",
    )
