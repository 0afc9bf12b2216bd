"""`ModelInfer`."""

import asyncio
from functools import partial
from typing import Any

from serving.core.dialect import VERSION_HEADER, Bytes
from serving.core.errors import ServingError
from serving.core.request import Parameters, Response
from serving.dialects.triton.wire import protobuf_codec
from serving.dialects.triton.wire.inference import Inference, Inferences, Output
from serving.dialects.triton.wire.requests import Asked
from serving.dialects.triton.wire.statuses import fail_grpc


def forwarded_metadata(inferences: Inferences, context: Any) -> Parameters | None:
    return inferences.header_pattern and inferences.forwarded(context.invocation_metadata())


class _GrpcInference(Inference):
    __slots__ = ("outcome",)
    outcome: asyncio.Future[tuple[str, list[Bytes]] | ServingError]

    def _encode(self, asked: Asked, response: Response, outputs: list[Output]) -> list[Bytes]:
        return protobuf_codec.encode_response(asked, response, outputs)

    def _answer(self, version: str, parts: list[Bytes]) -> None:
        if not self.outcome.done():
            self.outcome.set_result((version, parts))

    def _refuse(self, error: ServingError) -> None:
        if not self.outcome.done():
            self.outcome.set_result(error)


async def infer(inferences: Inferences, body: bytes, context: Any) -> bytes:
    try:
        message, raws = protobuf_codec.parse_request(body)
    except ServingError as error:
        return fail_grpc(context, error)
    inference = _GrpcInference(inferences, forwarded_metadata(inferences, context), context.time_remaining())
    inference.outcome = asyncio.get_running_loop().create_future()
    cost = protobuf_codec.decoding_cost(len(body), message, raws)
    inference.start(cost, partial(protobuf_codec.decode_request, message, raws))
    try:
        outcome = await inference.outcome
    except asyncio.CancelledError:
        inference.cancel()
        raise
    if isinstance(outcome, ServingError):
        return fail_grpc(context, outcome)
    version, parts = outcome
    context.set_trailing_metadata(((VERSION_HEADER, version),))
    return b"".join(parts)
