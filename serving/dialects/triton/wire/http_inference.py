"""`POST /v2/models/NAME/infer`."""

from functools import partial

from serving.core.dialect import VERSION_HEADER, Bytes, HttpExchange
from serving.core.errors import InvalidRequest, ServingError
from serving.core.request import Parameters, Response
from serving.dialects.triton.wire import json_codec
from serving.dialects.triton.wire.inference import Inference, Inferences, Output
from serving.dialects.triton.wire.requests import Asked
from serving.dialects.triton.wire.statuses import JSON_HEAD, refuse_method, refuse_over_http

VERSION_HEAD = f"{VERSION_HEADER}: %b\r\n".encode()

_TEXT_HEAD = JSON_HEAD + VERSION_HEAD
_BINARY_HEAD = (
    b"content-type: application/octet-stream\r\nInference-Header-Content-Length: %d\r\n" + VERSION_HEAD
)
_MAX_SIZE_DIGITS = 18


def forwarded_headers(inferences: Inferences, exchange: HttpExchange) -> Parameters | None:
    if inferences.header_pattern is None:
        return None
    return inferences.forwarded(
        (name.decode(), exchange.headers[name.lower()].decode(errors="replace"))
        for name in exchange.header_names
        if name.lower() in exchange.headers
    )


class _HttpInference(Inference):
    __slots__ = ("exchange",)
    exchange: HttpExchange

    def _encode(self, asked: Asked, response: Response, outputs: list[Output]) -> list[Bytes]:
        return json_codec.encode_response(asked, response, outputs)

    def _answer(self, version: str, parts: list[Bytes]) -> None:
        if len(parts) == 1 or not any(map(len, parts[1:])):
            self.exchange.respond(200, _TEXT_HEAD % version.encode(), parts)
        else:
            self.exchange.respond(200, _BINARY_HEAD % (len(parts[0]), version.encode()), parts)

    def _refuse(self, error: ServingError) -> None:
        refuse_over_http(self.exchange, error)


class InferEndpoint:
    method = b""
    negotiates_encoding = True

    def __init__(self, inferences: Inferences, model: str, version: str) -> None:
        self._inferences = inferences
        self._target = (model, version)

    def handle(self, exchange: HttpExchange) -> None:
        if exchange.method != b"POST":
            refuse_method(exchange, b"POST")
            return
        body = exchange.body
        size = len(body)
        try:
            if (text := exchange.headers.get(b"inference-header-content-length")) is not None:
                size = _header_size(text.strip(), size)
            if size or text is None:
                decode = partial(json_codec.decode_request, body, size, *self._target)
            else:
                config = self._inferences.models.details(*self._target).config
                decode = partial(json_codec.decode_raw_request, body, config, *self._target)
        except ServingError as error:
            refuse_over_http(exchange, error)
            return
        inference = _HttpInference(self._inferences, forwarded_headers(self._inferences, exchange), None)
        inference.exchange, exchange.work = exchange, inference
        inference.start(json_codec.decoding_cost(body, size), decode)

    def refuse(self, exchange: HttpExchange, error: ServingError) -> None:
        refuse_over_http(exchange, error)


def _header_size(text: bytes, most: int) -> int:
    if not text.isdigit() or len(text) > _MAX_SIZE_DIGITS or int(text) > most:
        raise InvalidRequest(
            f"Inference-Header-Content-Length must be a number from 0 to the body's size, {most}"
        )
    return int(text)
