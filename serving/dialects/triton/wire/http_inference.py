"""`POST /v2/models/NAME/infer`."""

from serving.core.dialect import VERSION_HEADER, Bytes, HttpExchange
from serving.core.errors import InvalidRequest, ServingError
from serving.core.request import Parameters, Response
from serving.dialects.triton.wire import json_codec
from serving.dialects.triton.wire.bundles import Bundles
from serving.dialects.triton.wire.forms import MAX_FORM_BYTES, Form
from serving.dialects.triton.wire.inference import Inferences
from serving.dialects.triton.wire.requests import Asked
from serving.dialects.triton.wire.statuses import JSON_HEAD, refuse_method, refuse_over_http
from serving.dialects.triton.wire.unary import Inference

VERSION_HEAD = f"{VERSION_HEADER}: %b\r\n".encode()

_TEXT_HEAD = JSON_HEAD + VERSION_HEAD
_BINARY_HEAD = (
    b"content-type: application/octet-stream\r\nInference-Header-Content-Length: %d\r\n" + VERSION_HEAD
)
_HEADER_SIZE = b"inference-header-content-length"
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
    exchange: HttpExchange

    def _encode(self, response: Response) -> list[Bytes]:
        asked = self.asked
        return json_codec.encode_response(asked, response, self._inferences.outputs(asked, response))

    def encode_parts(self, asked: Asked, response: Response, count: int) -> list[list[Bytes]] | None:
        return json_codec.encode_parts(asked, response, self._inferences.outputs(asked, response), count)

    def form(self, body: bytes) -> Form | None:
        size = self.exchange.headers.get(_HEADER_SIZE)
        spans = json_codec.find_values(body, self.asked.request.inputs, None if size is None else int(size))
        return Form(self.asked, body, spans, is_text=size is None) if spans else None

    def _offer_form(self, most_rows: int) -> None:
        exchange = self.exchange
        if len(exchange.body) <= MAX_FORM_BYTES:
            key = exchange.url, exchange.headers.get(_HEADER_SIZE)
            self.bundles.learn(key, bytes(exchange.body), self, most_rows)

    def answer(self, version: str, parts: list[Bytes]) -> None:
        if len(parts) == 1 or not any(map(len, parts[1:])):
            self.exchange.respond(200, _TEXT_HEAD % version.encode(), parts)
        else:
            self.exchange.respond(200, _BINARY_HEAD % (len(parts[0]), version.encode()), parts)

    def _refuse(self, error: ServingError) -> None:
        refuse_over_http(self.exchange, error)


class InferEndpoint:
    method = b""
    negotiates_encoding = True

    def __init__(self, bundles: Bundles, model: str, version: str) -> None:
        self._bundles, self._inferences = bundles, bundles.inferences
        self._model, self._version = model, version

    def handle(self, exchange: HttpExchange) -> None:
        if exchange.method != b"POST":
            refuse_method(exchange, b"POST")
            return
        inferences, body = self._inferences, exchange.body
        forwarded = inferences.header_pattern and forwarded_headers(inferences, exchange)
        inference = exchange.work = _HttpInference(inferences, self._bundles, exchange, forwarded)
        text = exchange.headers.get(_HEADER_SIZE)
        if self._bundles.take((exchange.url, text), body, inference):
            return
        size = cost = len(body)
        if text is not None:
            try:
                if not (size := _header_size(text.strip(), size)):
                    config = inferences.models.details(self._model, self._version).config
                    inference.start(
                        0, json_codec.decode_raw_request, body, config, self._model, self._version
                    )
                    return
            except ServingError as error:
                refuse_over_http(exchange, error)
                return
            cost = json_codec.decoding_cost(body, size)
        inference.start(cost, json_codec.decode_request, body, size, self._model, self._version)

    def refuse(self, exchange: HttpExchange, error: ServingError) -> None:
        refuse_over_http(exchange, error)


def _header_size(text: bytes, most: int) -> int:
    if not text.isdigit() or len(text) > _MAX_SIZE_DIGITS or int(text) > most:
        raise InvalidRequest(
            f"Inference-Header-Content-Length must be a number from 0 to the body's size, {most}"
        )
    return int(text)
