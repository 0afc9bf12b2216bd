"""`POST /{name}/{method}`, and PipelineService over gRPC. Bodies are decoded in the ops' workers."""

import itertools
import os
import time
from abc import ABC, abstractmethod
from urllib.parse import unquote

import numpy as np
import orjson

from serving.core import errors
from serving.core.access import challenge
from serving.core.dialect import VERSION_HEADER, Backend, Bytes, Endpoints, HttpExchange
from serving.core.errors import ServingError
from serving.core.grpc_exchange import GrpcExchange, exchange_method
from serving.core.request import Cancellable, Parameters, Request, Response
from serving.core.tensor import NamedTensor, Tensor
from serving.dialects.paddle.inference import STATUSES
from serving.dialects.paddle.pipeline.channel import ChannelDataErrcode
from serving.dialects.paddle.pipeline.messages import SERVICE, encode_response, wrong_name
from serving.dialects.paddle.pipeline.plan import read_settings
from serving.dialects.paddle.pipeline.signature import CLIENT, DATA_ID, IS_JSON
from serving.dialects.paddle.proto import pipeline_service_pb2 as pb

_JSON_HEAD = b"content-type: application/json\r\nx-content-type-options: nosniff\r\n"
_ANSWER_HEAD = _JSON_HEAD + VERSION_HEADER.encode() + b": %b\r\n"
_ID_BITS = 40


class _Call(ABC):
    """What went wrong in the pipeline is told in a reply. A request that was not taken gets a status."""

    __slots__ = ("_response",)
    is_json: bool

    @abstractmethod
    def answer(self, version: str, body: bytes) -> None: ...

    @abstractmethod
    def refuse(self, error: ServingError) -> None: ...

    def reply(self, response: Response) -> None:
        self._response = response

    def end(self, error: ServingError | None) -> None:
        if error is None:
            self.answer(self._response.version, self._response.payload or b"")
        elif isinstance(error, errors.InternalError | errors.DeadlineExceeded):
            is_late = isinstance(error, errors.DeadlineExceeded)
            usual = ChannelDataErrcode.TIMEOUT if is_late else ChannelDataErrcode.UNKNOW
            number = int(error.code) if error.code.removeprefix("-").isdecimal() else usual.value
            self.answer("", encode_response(pb.Response(err_no=number, err_msg=str(error)), self.is_json))
        else:
            self.refuse(error)


class _HttpCall(_Call):
    __slots__ = ("_exchange",)
    is_json = True

    def __init__(self, exchange: HttpExchange) -> None:
        self._exchange = exchange

    def answer(self, version: str, body: bytes) -> None:
        self._exchange.respond(200, _ANSWER_HEAD % version.encode() if version else _JSON_HEAD, [body], True)

    def refuse(self, error: ServingError) -> None:
        status = STATUSES[type(error)]
        fields = {"error": str(error), "code": status.grpc.value[0], "message": str(error), "details": []}
        self._exchange.respond(status.http, _JSON_HEAD + challenge(error), [orjson.dumps(fields)])


class _GrpcCall(_Call):
    __slots__ = ("_exchange",)
    is_json = False

    def __init__(self, exchange: GrpcExchange) -> None:
        self._exchange = exchange

    def answer(self, version: str, body: bytes) -> None:
        self._exchange.respond(version, [body])

    def refuse(self, error: ServingError) -> None:
        self._exchange.refuse(STATUSES[type(error)].grpc, str(error))


class _Service:
    method = b"POST"

    def __init__(self, backend: Backend, model: str) -> None:
        self._backend = backend
        self._model = model
        self._data_ids = itertools.count(os.getpid() << _ID_BITS if backend.config.gateways > 1 else 0)

    def handle(self, exchange: HttpExchange) -> None:
        exchange.work = self._submit(exchange.body, _HttpCall(exchange))

    def refuse(self, exchange: HttpExchange, error: ServingError) -> None:
        _HttpCall(exchange).refuse(error)

    def handle_grpc(self, body: Bytes, exchange: GrpcExchange) -> None:
        exchange.work = self._submit(body, _GrpcCall(exchange), exchange.time_remaining())

    def _submit(self, body: Bytes, call: _Call, timeout: float | None = None) -> Cancellable:
        inputs = [NamedTensor(CLIENT, CLIENT, Tensor(np.frombuffer(body, np.uint8)))]
        parameters: Parameters = {IS_JSON: call.is_json, DATA_ID: next(self._data_ids)}
        request = Request(self._model, inputs, parameters=parameters)
        if timeout is not None:
            request.deadline = time.monotonic() + timeout
        return self._backend.submit(request, call)


class _WrongName(_Service):
    def handle(self, exchange: HttpExchange) -> None:
        _HttpCall(exchange).end(wrong_name(self._model))


def endpoints(backend: Backend, role: str) -> Endpoints:
    if role == "metrics":
        return Endpoints()
    plan = read_settings(backend.config).plan
    service, other = _Service(backend, plan.model), _WrongName(backend, plan.model)

    def find(path: bytes) -> _Service | None:
        if path.count(b"/") != 2:
            return None
        return service if plan.name in (None, unquote(path.split(b"/")[1])) else other

    handler = exchange_method(service.handle_grpc)
    return Endpoints(
        find_http=find, grpc={SERVICE.full_name: {"inference": handler}}, right=lambda _: "predict"
    )
