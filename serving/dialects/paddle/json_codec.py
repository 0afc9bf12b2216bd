"""GeneralModelService's messages as brpc's JSON, which is not protobuf's: snake_case names, 64-bit
numbers unquoted, bare NaN and Infinity, and no empty fields."""

import base64
from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np
import orjson
from msgspec import Meta, Raw, Struct

from serving.core.dialect import Bytes
from serving.core.errors import InvalidRequest, quote
from serving.core.json_numbers import parse, read_numbers, write_numbers
from serving.core.request import Request, Response
from serving.core.tensor import Array, NamedTensor
from serving.dialects.paddle.elem_types import RAW_FIELD
from serving.dialects.paddle.tensors import (
    FIELD_DTYPES,
    PaddleRequest,
    build_input,
    check_name_count,
    engine_name,
    field_of,
    output_values,
    string_values,
)

Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
_ABSENT = Raw(b"")
_NO_VALUES: Array = np.empty(0)


class JsonTensor(Struct, gc=False):
    int64_data: Raw = _ABSENT
    float_data: Raw = _ABSENT
    int_data: Raw = _ABSENT
    float64_data: Raw = _ABSENT
    bool_data: Raw = _ABSENT
    complex64_data: Raw = _ABSENT
    complex128_data: Raw = _ABSENT
    data: Sequence[str] = ()
    elem_type: Int32 = 0
    shape: Sequence[Int32] = ()
    lod: Sequence[Int32] = ()
    name: str = ""
    alias_name: str = ""
    tensor_content: bytes = b""

    def __post_init__(self) -> None:
        # Checked while parsing, or a body full of `{}` would take fifty times its size in memory.
        if not (self.name or self.alias_name):
            raise ValueError("a tensor needs a name or an alias_name")


class _Request(Struct, gc=False):
    tensor: Sequence[JsonTensor] = ()
    fetch_var_names: Sequence[str] = ()
    profile_server: bool = False
    log_id: int = 0


# Not strict, so that protobuf's own spelling of numbers ("12", "NaN") is read too.
_decode_request = msgspec.json.Decoder(_Request, strict=False).decode


def decode_request(body: Bytes, model: str) -> PaddleRequest:
    try:
        message = parse(body, _decode_request)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidRequest(
            f"the body is not a JSON Request: {error} (protobuf needs Content-Type: application/proto)"
        ) from None
    check_name_count(len(message.tensor) + len(message.fetch_var_names))
    if message.log_id and not -(2**63) <= message.log_id < 2**64:  # Java has only signed numbers
        raise InvalidRequest("log_id does not fit in 64 bits")
    inputs = [decode_tensor(tensor) for tensor in message.tensor]
    request = Request(model, inputs, message.fetch_var_names, coerce=True)
    return PaddleRequest(request, message.profile_server, message.log_id)


def decode_tensor(tensor: JsonTensor) -> NamedTensor:
    label = tensor.alias_name or tensor.name
    field = field_of(tensor.elem_type, label)
    values = _NO_VALUES
    if field == "data":
        values = string_values(tensor.data, label)
    elif field != RAW_FIELD and (raw := getattr(tensor, field)):
        try:
            values = read_numbers(raw, FIELD_DTYPES[field])
        except (ValueError, OverflowError, FloatingPointError, msgspec.DecodeError) as error:
            raise InvalidRequest(
                f"{field} of input {quote(label)} must be a flat list of {FIELD_DTYPES[field]}: {error}"
            ) from None
    if not len(values) and field != "data":
        values = np.frombuffer(tensor.tensor_content, np.uint8)
    return build_input(tensor.name, tensor.alias_name, tensor.elem_type, tensor.shape, tensor.lod, values)


def encode_response(response: Response, profile_time: Sequence[int]) -> list[Bytes]:
    tensors = []
    for output in response.outputs:
        code, field, values = output_values(output)
        fields = {
            field: _write_values(field, values) if values.size else None,
            "elem_type": code,
            "shape": output.tensor.array.shape,
            "lod": output.tensor.lod and output.tensor.lod[0],
            "name": output.name,
            "alias_name": output.alias,
        }
        tensors.append({key: value for key, value in fields.items() if value})
    outputs = [{"tensor": tensors, "engine_name": engine_name(response)}]
    return [orjson.dumps({"outputs": outputs, "profile_time": profile_time})]


def _write_values(field: str, values: Array) -> object:
    if field == RAW_FIELD:
        return base64.b64encode(values.data).decode()
    if field == "data":
        return [string.decode() for string in values]
    return write_numbers(values)
