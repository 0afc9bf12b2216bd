"""A call to GeneralModelService, whichever transport carries it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import grpc

from serving.core import errors
from serving.core.dialect import VERSION_HEADER, Bytes
from serving.core.errors import ServingError
from serving.core.offload import convert
from serving.core.request import Cancellable, Predictor, Response
from serving.dialects.paddle import json_codec, protobuf_codec
from serving.dialects.paddle.proto import general_model_service_pb2 as pb
from serving.dialects.paddle.tensors import PaddleRequest

SERVICE = pb.DESCRIPTOR.services_by_name["GeneralModelService"]
METHODS = tuple(method.name for method in SERVICE.methods)


class _Status(NamedTuple):
    http: int
    grpc: grpc.StatusCode
    brpc: int


# Never brpc's 2003 (logging off): after it, a client fails all its calls to this server for a while.
STATUSES: dict[type[ServingError], _Status] = {
    errors.InvalidRequest: _Status(400, grpc.StatusCode.INVALID_ARGUMENT, 1003),
    errors.Unauthenticated: _Status(401, grpc.StatusCode.UNAUTHENTICATED, 1004),
    errors.Forbidden: _Status(403, grpc.StatusCode.PERMISSION_DENIED, 1004),
    errors.NotFound: _Status(404, grpc.StatusCode.NOT_FOUND, 1002),
    errors.TooLarge: _Status(413, grpc.StatusCode.RESOURCE_EXHAUSTED, 1003),
    errors.Unavailable: _Status(503, grpc.StatusCode.UNAVAILABLE, 2004),
    errors.DeadlineExceeded: _Status(504, grpc.StatusCode.DEADLINE_EXCEEDED, 1008),
    errors.Cancelled: _Status(408, grpc.StatusCode.CANCELLED, 1008),
    errors.InternalError: _Status(500, grpc.StatusCode.INTERNAL, 2001),
}


class Codec(NamedTuple):
    decode: Callable[[Bytes, str], PaddleRequest]
    encode: Callable[[Response, Sequence[int]], list[Bytes]]
    head: bytes  # awaits the version
    is_text: bool


def _head(content_type: str) -> bytes:
    return f"content-type: {content_type}\r\n{VERSION_HEADER}: %b\r\n".encode()


# The stock client reads a reply as protobuf only if it has exactly this type.
PROTOBUF = Codec(
    protobuf_codec.decode_request, protobuf_codec.encode_response, _head("application/proto"), False
)
JSON = Codec(json_codec.decode_request, json_codec.encode_response, _head("application/json"), True)
_COST_PER_VALUE = 20  # in bytes of JSON


class Inference(ABC):
    """One call, from its bytes to its reply's bytes. Subclasses are the transports."""

    __slots__ = (
        *("_arrived_us", "_call", "_cancelled", "_codec"),
        *("_decoded_us", "_given", "_predictor", "_response"),
    )

    def __init__(self, predictor: Predictor, codec: Codec) -> None:
        self._predictor = predictor
        self._codec = codec
        self._arrived_us = time.time_ns() // 1000
        self._given: PaddleRequest | None = None
        self._call: Cancellable | None = None
        self._cancelled = False

    @abstractmethod
    def _answer(self, version: str, parts: list[Bytes]) -> None: ...

    @abstractmethod
    def _refuse(self, error: ServingError) -> None: ...

    def start(self, body: Bytes, model: str, timeout: float | None = None) -> None:
        cost = len(body) if self._codec.is_text else 0
        convert(cost, partial(self._codec.decode, body, model), partial(self._submit, timeout), self._refuse)

    def cancel(self) -> None:
        self._cancelled = True
        if self._call is not None:
            self._call.cancel()

    def _submit(self, timeout: float | None, given: PaddleRequest) -> None:
        if self._cancelled:  # while a thread was decoding it
            self._refuse(errors.Cancelled("the client cancelled the request"))
            return
        self._given = given
        self._decoded_us = time.time_ns() // 1000
        if timeout is not None:
            given.request.deadline = time.monotonic() + timeout
        if given.log_id:
            given.request.name = str(given.log_id)
        self._call = self._predictor.submit(given.request, self)

    def reply(self, response: Response) -> None:
        self._response = response

    def end(self, error: ServingError | None) -> None:
        assert self._given is not None
        if error is not None:
            suffix = f" (log_id {self._given.log_id})" if self._given.log_id else ""
            self._refuse(type(error)(f"{error}{suffix}"))
            return
        response, now = self._response, time.time_ns() // 1000
        profile_time = [self._arrived_us, now]
        if self._given.profile:
            # An answer from the cache was run before this request arrived.
            started, ended = (
                max(self._decoded_us, at) for at in (response.run_started_us, response.run_ended_us)
            )
            profile_time[:0] = [self._arrived_us, self._decoded_us, started, ended, ended, now]
        cost, is_text = 0, self._codec.is_text
        for output in response.outputs:
            array = output.tensor.array
            if is_text or array.dtype not in protobuf_codec.VERBATIM_OUTPUTS:
                cost += _COST_PER_VALUE * array.size
        encode = partial(self._codec.encode, response, profile_time)
        convert(cost, encode, partial(self._answer, response.version), self._refuse)
