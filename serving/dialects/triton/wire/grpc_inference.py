"""`ModelInfer`."""

import math
import time
from typing import Any

from serving.core.dialect import Bytes
from serving.core.errors import ServingError
from serving.core.grpc_exchange import GrpcExchange
from serving.core.request import Parameters, Response
from serving.dialects.triton.wire import protobuf_codec
from serving.dialects.triton.wire.bundles import Bundles
from serving.dialects.triton.wire.forms import MAX_FORM_BYTES, Form
from serving.dialects.triton.wire.inference import Inferences
from serving.dialects.triton.wire.requests import Asked
from serving.dialects.triton.wire.statuses import status_of
from serving.dialects.triton.wire.unary import Inference


def forwarded_metadata(inferences: Inferences, context: Any) -> Parameters | None:
    return inferences.header_pattern and inferences.forwarded(context.invocation_metadata())


class _GrpcInference(Inference):
    exchange: GrpcExchange
    short_body: bytes = b""

    def _encode(self, response: Response) -> list[Bytes]:
        asked = self.asked
        return protobuf_codec.encode_response(asked, response, self._inferences.outputs(asked, response))

    def encode_parts(self, asked: Asked, response: Response, count: int) -> list[list[Bytes]] | None:
        return protobuf_codec.encode_parts(asked, response, self._inferences.outputs(asked, response), count)

    def form(self, body: bytes) -> Form | None:
        spans = protobuf_codec.find_values(body, self.asked.request.inputs)
        return Form(self.asked, body, spans, is_text=False) if spans else None

    def _offer_form(self, most_rows: int) -> None:
        if self.short_body:
            self.bundles.learn(len(self.short_body), self.short_body, self, most_rows)

    def answer(self, version: str, parts: list[Bytes]) -> None:
        self.exchange.respond(version, parts)

    def _refuse(self, error: ServingError) -> None:
        self.exchange.refuse(status_of(error).grpc, str(error))


def infer(bundles: Bundles, body: Bytes, exchange: GrpcExchange) -> None:
    inferences, timeout = bundles.inferences, exchange.time_remaining()
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    forwarded = forwarded_metadata(inferences, exchange)
    inference = exchange.work = _GrpcInference(inferences, bundles, exchange, forwarded, deadline)
    if len(body) <= MAX_FORM_BYTES:
        if bundles.take(len(body), body, inference):
            return
        inference.short_body = bytes(body)
    try:
        message, raws = protobuf_codec.parse_request(body)
    except ServingError as error:
        exchange.refuse(status_of(error).grpc, str(error))
        return
    cost = protobuf_codec.decoding_cost(len(body), message, raws)
    inference.start(cost, protobuf_codec.decode_request, message, raws)
