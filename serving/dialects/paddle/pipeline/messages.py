"""PipelineService's messages: their JSON form, and their tensors. Nothing here unpickles or evaluates."""

import io
import sys
from typing import Any

import numpy as np
import orjson
from google.protobuf import json_format
from google.protobuf.message import DecodeError

from serving.core.errors import InternalError, InvalidRequest, quote
from serving.core.tensor import Array
from serving.dialects.paddle.pipeline.channel import ChannelDataErrcode
from serving.dialects.paddle.proto import pipeline_service_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["PipelineService"]
MALFORMED = "malformed"  # the code of an error for a body that is no message

STRING, NPY = 12, 13
_NUMBERS = {
    0: ("int64", "int64_data"),
    1: ("float32", "float_data"),
    2: ("int32", "int_data"),
    3: ("float64", "float64_data"),
    4: ("int16", "int_data"),
    5: ("float16", "float_data"),
    6: ("uint16", "uint32_data"),
    7: ("uint8", "uint32_data"),
    8: ("int8", "int_data"),
    9: ("bool", "bool_data"),
}
_CODES = {dtype: code for code, (dtype, _) in _NUMBERS.items()}


def wrong_name(service: str) -> InternalError:
    return InternalError(f"this service is called {service!r}", str(ChannelDataErrcode.NO_SERVICE.value))


def decode_request(body: memoryview, is_json: bool) -> pb.Request:
    try:
        if not is_json:
            return pb.Request.FromString(bytes(body))
        fields = orjson.loads(body) if body else {}
        if not isinstance(fields, dict):
            raise TypeError("it must be an object")
        # These hold the bulk, and the generic parser is slow on long strings.
        pairs = {name: fields.pop(name) for name in ("key", "value") if isinstance(fields.get(name), list)}
        if not all(isinstance(text, str) for texts in pairs.values() for text in texts):
            raise TypeError("each key and value must be a string")
        request = pb.Request(**pairs)
        return json_format.ParseDict(fields, request, ignore_unknown_fields=True) if fields else request
    except (ValueError, TypeError, DecodeError, json_format.ParseError) as error:
        raise InvalidRequest(f"the body is not a request: {str(error)[:300]}", MALFORMED) from None


def encode_response(response: pb.Response, is_json: bool) -> bytes:
    if not is_json:
        return bytes(response.SerializeToString())
    fields = {
        "err_no": response.err_no,
        "err_msg": response.err_msg,
        "key": list(response.key),
        "value": list(response.value),
        "tensors": [
            json_format.MessageToDict(
                tensor, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
            )
            for tensor in response.tensors
        ],
    }
    return orjson.dumps(fields)


def read_tensor(tensor: pb.Tensor) -> Any:
    """Raises `ValueError`."""
    try:
        if tensor.elem_type == STRING:
            return "".join(tensor.str_data)
        if tensor.elem_type == NPY:
            return np.lib.format.read_array(io.BytesIO(tensor.byte_data), allow_pickle=False)
        if tensor.elem_type not in _NUMBERS:
            raise ValueError(f"elem_type {tensor.elem_type} is not supported")
        dtype, field = _NUMBERS[tensor.elem_type]
        return np.asarray(getattr(tensor, field)).astype(dtype).reshape(tuple(tensor.shape))
    except (ValueError, MemoryError) as error:
        raise ValueError(f"tensor {quote(tensor.name)} cannot be read: {error}") from None


def write_tensor(name: str, value: str | Array, as_npy: bool) -> pb.Tensor:
    if isinstance(value, str):
        return pb.Tensor(name=name, elem_type=STRING, str_data=[value])
    if as_npy:
        np.save(file := io.BytesIO(), value, allow_pickle=False)
        return pb.Tensor(name=name, elem_type=NPY, shape=value.shape, byte_data=file.getvalue())
    if (code := _CODES.get(value.dtype.name)) is None:
        raise TypeError(f"{name!r} is {value.dtype}, which travels only with use_tensor_bytes=True")
    values: dict[str, Any] = {_NUMBERS[code][1]: value.ravel().tolist()}
    return pb.Tensor(name=name, elem_type=code, shape=value.shape, **values)


def printed(value: object) -> str:
    """How an array travels as a string: whole, however long."""
    with np.printoptions(threshold=sys.maxsize):
        return repr(value)
