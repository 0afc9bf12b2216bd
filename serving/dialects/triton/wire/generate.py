"""`generate` and `generate_stream`: one flat JSON object in, and one out for each reply."""

import asyncio
import math
from functools import partial
from typing import Any

import msgspec
import orjson
from msgspec import Raw

from serving.core.dialect import Bytes, HttpExchange
from serving.core.errors import InvalidRequest, ServingError, quote
from serving.core.request import Parameters, Request, Response
from serving.core.spec import DYNAMIC
from serving.core.tensor import NamedTensor, Tensor
from serving.dialects.triton.wire.http_inference import VERSION_HEAD, forwarded_headers
from serving.dialects.triton.wire.inference import (
    Decoded,
    Inferences,
    encoding_cost,
    parameters_of,
    version_of,
)
from serving.dialects.triton.wire.json_codec import parse_json, read_values, write_values
from serving.dialects.triton.wire.models import datatype_of, shape_of
from serving.dialects.triton.wire.replies import Replies, converted
from serving.dialects.triton.wire.requests import Asked, apply_parameters
from serving.dialects.triton.wire.statuses import JSON_HEAD, error_json, status_of
from serving.dialects.triton.wire.tensors import check_name_count, shaped

_EVENTS_HEAD = b"content-type: text/event-stream; charset=utf-8\r\n"
_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode


async def generate(inferences: Inferences, exchange: HttpExchange, model: str, version: str) -> None:
    replies = await _submit(inferences, exchange, model, version)
    try:
        first = await _next(inferences, replies)
        if first is None or await _next(inferences, replies):
            raise InvalidRequest(
                f"generate expects model {quote(model)} to produce exactly 1 response; use generate_stream"
            )
        exchange.respond(200, JSON_HEAD + VERSION_HEAD % first[0].encode(), [first[1]])
    finally:
        replies.cancel()


async def generate_stream(inferences: Inferences, exchange: HttpExchange, model: str, version: str) -> None:
    replies = await _submit(inferences, exchange, model, version)
    has_begun = False
    try:
        while True:
            status, head = 200, _EVENTS_HEAD
            try:
                if (reply := await _next(inferences, replies)) is None:
                    break
                head, text = head + VERSION_HEAD % reply[0].encode(), reply[1]
            except ServingError as error:
                status, text = status_of(error).http, error_json(error)
            if not has_begun:
                has_begun = True
                exchange.begin_stream(status, head)
            exchange.stream(b"data: %b\n\n" % text)
    except asyncio.CancelledError:
        if not has_begun:
            raise
        exchange.end_stream(is_whole=False)
        return
    finally:
        replies.cancel()
    if not has_begun:
        exchange.begin_stream(200, _EVENTS_HEAD)
    exchange.end_stream()


async def _submit(inferences: Inferences, exchange: HttpExchange, model: str, version: str) -> Replies:
    config = inferences.models.details(model, version).config
    decode = partial(_decode, exchange.body, config, Request(model, label=version))
    decoded = await converted(len(exchange.body), decode)
    is_decoupled = inferences.admit(decoded, forwarded_headers(inferences, exchange), may_stream=True)
    replies = Replies(inferences.unread)
    replies.submit(inferences, decoded.asked, is_decoupled)
    replies.close()
    return replies


async def _next(inferences: Inferences, replies: Replies) -> tuple[str, bytes] | None:
    """A reply's version and text."""
    event = await replies.take()
    if event is None or event.content is None:
        return None
    if isinstance(event.content, ServingError):
        raise event.content
    asked, response = event.source.asked, event.content
    encode = partial(_encode, inferences, asked, response)
    return response.version, await converted(encoding_cost(asked, response), encode)


def _decode(body: Bytes, config: Any, request: Request) -> Decoded:
    fields = parse_json(body, _decode_object)
    check_name_count(len(fields))
    request.inputs = [
        _read_input(config, tensor, bytes(fields.pop(tensor.name)))
        for tensor in config.input
        if tensor.name in fields
    ]
    try:
        request.name = msgspec.json.decode(fields.get("id", b'""'), type=str)
        parameters = msgspec.json.decode(fields.pop("parameters", b"{}"), type=dict[str, Raw]) | fields
        scalars: Parameters = {
            key: msgspec.json.decode(text, type=str | int | float | bool) for key, text in parameters.items()
        }
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidRequest(
            f"'id' must be a string, and keys that are not inputs are parameters, which are scalars: {error}"
        ) from None
    asked = Asked(request, {})
    apply_parameters(asked, scalars)
    asked.binary = False
    return Decoded(asked, [])


def _read_input(config: Any, tensor: Any, text: bytes) -> NamedTensor:
    """All the values lie along the last free axis."""
    values = read_values(tensor.name, datatype_of(tensor), text if text.startswith(b"[") else b"[%b]" % text)
    shape = shape_of(config, tensor)
    free = [axis for axis, size in enumerate(shape) if size == DYNAMIC]
    for axis in free[:-1]:
        shape[axis] = 1
    if free:
        shape[free[-1]] = values.size // -math.prod(shape)
    return NamedTensor(tensor.name, "", Tensor(shaped(tensor.name, values, shape)))


def _encode(inferences: Inferences, asked: Asked, response: Response) -> bytes:
    request = asked.request
    message: dict[str, object] = {"id": request.name} if request.name else {}
    message |= {"model_name": request.model, "model_version": version_of(response)}
    message |= parameters_of(request, response) or {}
    for output in inferences.outputs(asked, response):
        text = orjson.dumps(write_values(output))
        message[output.name] = orjson.Fragment(text[1:-1] if output.array.size == 1 else text)
    return orjson.dumps(message)
