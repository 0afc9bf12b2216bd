"""`ModelInfer`."""

import math
import time
from typing import Any

from serving.core.dialect import Bytes
from serving.core.errors import ServingError
from serving.core.grpc_exchange import GrpcExchange
from serving.core.request import Parameters, Response
from serving.dialects.triton.wire import protobuf_codec
from serving.dialects.triton.wire.inference import Inference, Inferences
from serving.dialects.triton.wire.statuses import status_of


def forwarded_metadata(inferences: Inferences, context: Any) -> Parameters | None:
    return inferences.header_pattern and inferences.forwarded(context.invocation_metadata())


class _GrpcInference(Inference):
    exchange: GrpcExchange

    def _encode(self, response: Response) -> list[Bytes]:
        asked = self._asked
        return protobuf_codec.encode_response(asked, response, self._inferences.outputs(asked, response))

    def _answer(self, version: str, parts: list[Bytes]) -> None:
        self.exchange.respond(version, parts)

    def _refuse(self, error: ServingError) -> None:
        self.exchange.refuse(status_of(error).grpc, str(error))


def infer(inferences: Inferences, body: Bytes, exchange: GrpcExchange) -> None:
    try:
        message, raws = protobuf_codec.parse_request(body)
    except ServingError as error:
        exchange.refuse(status_of(error).grpc, str(error))
        return
    timeout = exchange.time_remaining()
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    forwarded = forwarded_metadata(inferences, exchange)
    inference = exchange.work = _GrpcInference(inferences, exchange, forwarded, deadline)
    inference.start(
        protobuf_codec.decoding_cost(len(body), message, raws), protobuf_codec.decode_request, message, raws
    )
