"""`ModelStreamInfer`."""

import asyncio
from functools import partial
from typing import Any

import grpc
from msgspec.structs import replace
from tritonclient.grpc import service_pb2 as pb

from serving.core.errors import ServingError, Unavailable
from serving.core.protobuf_wire import DELIMITED, field_prefix
from serving.core.request import Parameters, Request
from serving.dialects.triton.wire import protobuf_codec
from serving.dialects.triton.wire.grpc_inference import forwarded_metadata
from serving.dialects.triton.wire.inference import Inferences, encoding_cost, shared_size
from serving.dialects.triton.wire.replies import Event, Replies, converted
from serving.dialects.triton.wire.requests import Asked
from serving.dialects.triton.wire.statuses import fail_grpc

_RESPONSE = pb.ModelStreamInferResponse.INFER_RESPONSE_FIELD_NUMBER << 3 | DELIMITED
_FINAL = "triton_final_response"


async def infer_stream(inferences: Inferences, _: object, context: Any) -> None:
    errors_close = ("triton_grpc_error", "true") in tuple(context.invocation_metadata())
    replies = Replies(inferences.unread)
    reading = asyncio.create_task(_read(inferences, context, replies))
    reading.add_done_callback(lambda _: replies.close())
    # At a stop, the requests that have been read are answered, and no more are awaited.
    stopping = asyncio.create_task(inferences.stopping.wait())
    stopping.add_done_callback(lambda _: reading.cancel())
    try:
        while event := await replies.take():
            try:
                message = await _encode(inferences, event)
            except ServingError as error:
                if errors_close:
                    raise
                # Clients tell an error by its message, which therefore cannot be empty.
                message = _encode_bare(event, str(error) or "the model gave an error")
            if message is not None:
                await context.write(message)
        if reading.cancelled():
            raise Unavailable("the server is stopping")
    except ServingError as error:
        fail_grpc(context, error)
    finally:
        stopping.cancel()
        reading.cancel()
        replies.cancel()


async def _read(inferences: Inferences, context: Any, replies: Replies) -> None:
    """One request at a time, so that a sequence's reach the core in their order."""
    forwarded = forwarded_metadata(inferences, context)
    while (body := await context.read()) is not grpc.aio.EOF:
        await _submit(inferences, body, forwarded, replies)
        del body
        await replies.room()


async def _submit(
    inferences: Inferences, body: bytes, forwarded: Parameters | None, replies: Replies
) -> None:
    request_id = ""
    try:
        message, raws = protobuf_codec.parse_request(body)
        request_id = message.id
        cost = protobuf_codec.decoding_cost(len(body), message, raws)
        decoded = await converted(cost, partial(protobuf_codec.decode_request, message, raws))
        if decoded.shared:
            decoded = await converted(shared_size(decoded), partial(inferences.read_shared, decoded))
        is_decoupled = inferences.admit(decoded, forwarded, may_stream=True)
    except ServingError as error:
        replies.refuse(Asked(Request("", name=request_id), {}), type(error)(*error.args))
    else:
        replies.submit(inferences, decoded.asked, is_decoupled)


async def _encode(inferences: Inferences, event: Event) -> bytes | None:
    asked, content = event.source.asked, event.content
    if isinstance(content, ServingError):
        raise type(content)(*content.args)
    if content is None:
        if event.source.is_decoupled and not asked.wants_empty_final:
            return None
        return _encode_bare(event)
    response = replace(content, parameters={**(content.parameters or {}), _FINAL: event.is_final})

    def encode() -> bytes:
        parts = protobuf_codec.encode_response(asked, response, inferences.outputs(asked, response))
        return b"".join([field_prefix(_RESPONSE, sum(map(len, parts))), *parts])

    return await converted(encoding_cost(asked, response), encode)


def _encode_bare(event: Event, error_message: str = "") -> bytes:
    request = event.source.asked.request
    message = pb.ModelStreamInferResponse(
        error_message=error_message,
        infer_response={"model_name": request.model, "model_version": request.label},
    )
    envelope = protobuf_codec.write_envelope(request.name, {_FINAL: event.is_final})
    return b"".join([message.SerializeToString(), field_prefix(_RESPONSE, len(envelope)), envelope])
