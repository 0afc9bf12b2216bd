"""Requests to bytes, and bytes to outputs.

Numbers always go in `tensor_content`, which is the array's own memory: no type costs a pass over its values.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import pybase64
from google.protobuf.message import DecodeError

from serving.client.tensors import STRING, Input
from serving.core.dialect import Bytes
from serving.core.errors import ServingError
from serving.core.json_numbers import parse
from serving.core.protobuf_wire import DELIMITED, field_prefix, split_fields
from serving.core.tensor import NamedTensor, raw_bytes
from serving.dialects.paddle import json_codec, protobuf_codec
from serving.dialects.paddle.proto import general_model_service_pb2 as pb

DECODING_ERRORS = (DecodeError, msgspec.DecodeError, ValueError, ServingError)

_LIFT_FROM_BYTES = 64 << 10  # below this, the library's extra copy costs less than walking the fields
_TENSOR_TAG = pb.Request.TENSOR_FIELD_NUMBER << 3 | DELIMITED
_CONTENT_TAG = pb.Tensor.TENSOR_CONTENT_FIELD_NUMBER << 3 | DELIMITED
_OUTPUTS_TAG = pb.Response.OUTPUTS_FIELD_NUMBER << 3 | DELIMITED


class Codec(NamedTuple):
    content_type: str
    encode: Callable[[Sequence[Input], Sequence[str], int], list[Bytes]]
    decode: Callable[[bytes], list[NamedTensor]]


def _describe(given: Input) -> dict[str, Any]:
    """All of a tensor but its numbers. The server looks a name up among both names and aliases."""
    fields = {"name": given.name, "elem_type": given.code, "shape": given.array.shape, "lod": given.lod}
    return fields | {"data": given.array.ravel().tolist()} if given.code == STRING else fields


def _encode_protobuf(inputs: Sequence[Input], fetch: Sequence[str], log_id: int) -> list[Bytes]:
    parts: list[Bytes] = [pb.Request(fetch_var_names=fetch, log_id=log_id).SerializeToString()]
    for given in inputs:
        pieces: list[Bytes] = [pb.Tensor(**_describe(given)).SerializeToString()]
        if given.code != STRING:
            pieces += [field_prefix(_CONTENT_TAG, given.array.nbytes), raw_bytes(given.array)]
        parts += [field_prefix(_TENSOR_TAG, sum(map(len, pieces))), *pieces]
    return parts


def _decode_protobuf(body: bytes) -> list[NamedTensor]:
    if len(body) >= _LIFT_FROM_BYTES:
        with suppress(ValueError, IndexError):  # an unusual message is left to the library
            (output,) = (content for tag, _, content in split_fields(memoryview(body)) if tag == _OUTPUTS_TAG)
            rest, lifted = protobuf_codec.lift_arrays(output)
            return _decode_output(pb.ModelOutput.FromString(rest), lifted)
    return _decode_output(_only(pb.Response.FromString(body).outputs), {})


def _decode_output(output: pb.ModelOutput, lifted: protobuf_codec.Lifted) -> list[NamedTensor]:
    return [protobuf_codec.decode_tensor(tensor, index, lifted) for index, tensor in enumerate(output.tensor)]


def _only(outputs: Sequence[Any]) -> Any:
    if len(outputs) != 1:
        raise ValueError(f"it holds the outputs of {len(outputs)} models")
    return outputs[0]


class _JsonOutput(msgspec.Struct):
    tensor: Sequence[json_codec.JsonTensor] = ()


class _JsonResponse(msgspec.Struct):
    outputs: Sequence[_JsonOutput] = ()


_parse_response = msgspec.json.Decoder(_JsonResponse, strict=False).decode


def _encode_json(inputs: Sequence[Input], fetch: Sequence[str], log_id: int) -> list[Bytes]:
    """Base64 is spliced in, since msgspec's own takes half a millisecond for an image."""
    head = msgspec.json.encode({"fetch_var_names": fetch, "log_id": log_id})
    parts: list[Bytes] = [head[:-1], b',"tensor":[']
    for index, given in enumerate(inputs):
        parts += [b"," if index else b"", msgspec.json.encode(_describe(given))[:-1]]
        if given.code != STRING:
            parts += [b',"tensor_content":"', pybase64.b64encode(raw_bytes(given.array)), b'"']
        parts.append(b"}")
    return [*parts, b"]}"]


def _decode_json(body: bytes) -> list[NamedTensor]:
    output = _only(parse(body, _parse_response).outputs)
    return [json_codec.decode_tensor(tensor) for tensor in output.tensor]


PROTOBUF = Codec("application/proto", _encode_protobuf, _decode_protobuf)
JSON = Codec("application/json", _encode_json, _decode_json)
