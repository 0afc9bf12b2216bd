"""Paddle's tensors survive both encodings both ways, and lifted arrays are those that the library reads."""

import base64
import json

import numpy as np

from serving.core.request import Response
from serving.core.tensor import DTYPE_BY_NAME, NamedTensor, Tensor
from serving.dialects.paddle import json_codec, protobuf_codec
from serving.dialects.paddle.elem_types import DTYPES, FIELDS, RAW_FIELD
from serving.dialects.paddle.proto import general_model_service_pb2 as pb
from tests.fuzz.choices import Choices
from tests.fuzz.comparing import PROTOBUF_PADDING, REFUSED, assert_same, outcome
from tests.fuzz.json_text import damaged_json, saved_json

# Fields of a Tensor: empty, in a second piece, not packed, and of another type.
_WORDS = (b"\x12\0", b"\x7a\0", b"\x12\4abcd", b"\x15abcd", b"\x10\1", b"\x50\7", b"\x80", b"\xff" * 9)


def _tensor(choices: Choices) -> tuple[NamedTensor, dict]:
    """With its fields, as a client fills them."""
    code = choices.pick(list(DTYPES))
    array = choices.array(DTYPE_BY_NAME[DTYPES[code]], as_text=True)
    lod = choices.pick(((), (), ((0, 1, 3),), ((0, 0, 2),)))
    named = NamedTensor("x" + choices.text(), choices.text(), Tensor(array, lod))
    flat = array.ravel()
    if FIELDS[code] == RAW_FIELD:
        values = flat.tobytes()
    elif array.dtype.hasobject:
        values = [each.decode() for each in flat]
    else:
        values = (flat.view(flat.real.dtype) if array.dtype.kind == "c" else flat).tolist()
    fields = {"name": named.name, "alias_name": named.alias, "elem_type": code, "shape": list(array.shape)}
    return named, {**fields, "lod": list(lod[0]) if lod else [], FIELDS[code]: values}


def _as_json(fields: dict) -> dict:
    return {k: base64.b64encode(v).decode() if isinstance(v, bytes) else v for k, v in fields.items()}


def _check_json(choices: Choices, tensors: list[NamedTensor], given: list[dict]) -> None:
    document = {"tensor": list(map(_as_json, given)), "fetch_var_names": [choices.text()], "log_id": 7}
    decoded = json_codec.decode_request(memoryview(saved_json(choices, document)), "m")
    assert_same([tensors, document["fetch_var_names"]], [decoded.request.inputs, decoded.request.outputs])
    reply = json.loads(b"".join(json_codec.encode_response(Response("1", tensors), [])))
    filled = [{key: value for key, value in fields.items() if value} for fields in document["tensor"]]
    assert_same(filled, reply["outputs"][0]["tensor"])
    decoded = outcome(json_codec.decode_request, damaged_json(choices, document), "m")
    assert decoded is REFUSED or decoded.log_id.bit_length() <= 64


def _check_protobuf(choices: Choices, tensors: list[NamedTensor], given: list[dict]) -> None:
    def decode(body: bytes):
        return outcome(protobuf_codec.decode_request, memoryview(body), "m")

    def by_library(body: bytes):
        message = pb.Request.FromString(body)
        return [protobuf_codec.decode_tensor(each, 0, {}) for each in message.tensor]

    body = pb.Request(tensor=given, log_id=7).SerializeToString()
    assert_same(tensors, decode(body).request.inputs, decode(PROTOBUF_PADDING + body).request.inputs)
    reply = pb.Response.FromString(b"".join(protobuf_codec.encode_response(Response("1", tensors), [])))
    assert_same(tensors, by_library(pb.Request(tensor=reply.outputs[0].tensor).SerializeToString()))
    if choices.one_in(2):
        body = choices.damaged(body, _WORDS)
    else:  # within a tensor, whose length stays right
        inner = pb.Tensor(**given[0]).SerializeToString()
        inner = choices.damaged(inner, _WORDS) if choices.one_in(2) else inner + choices.pick(_WORDS)
        body = protobuf_codec.field_prefix(0x0A, len(inner)) + inner
    assert_same(decoded := decode(body), decode(PROTOBUF_PADDING + body))
    if decoded is not REFUSED:
        assert_same(decoded.request.inputs, by_library(body))


def check(choices: Choices) -> None:
    tensors, given = map(list, zip(*choices.several(lambda: _tensor(choices), 2, 1), strict=True))
    with np.errstate(invalid="ignore"):  # signalling NaNs
        choices.pick((_check_json, _check_protobuf))(choices, tensors, given)
