"""Datatypes under the names and numbers that models know, and the layout of strings."""

from typing import Any

import numpy as np
from tritonclient import utils

from serving.core.tensor import DTYPE_BY_NAME, Array
from serving.dialects.triton.python_backend.errors import TritonModelException

# In the order of their numbers, from 1.
TRITON_STRING_TO_NUMPY: dict[str, Any] = {
    "TYPE_BOOL": bool,
    "TYPE_UINT8": np.uint8,
    "TYPE_UINT16": np.uint16,
    "TYPE_UINT32": np.uint32,
    "TYPE_UINT64": np.uint64,
    "TYPE_INT8": np.int8,
    "TYPE_INT16": np.int16,
    "TYPE_INT32": np.int32,
    "TYPE_INT64": np.int64,
    "TYPE_FP16": np.float16,
    "TYPE_FP32": np.float32,
    "TYPE_FP64": np.float64,
    "TYPE_STRING": np.object_,
    "TYPE_BF16": DTYPE_BY_NAME["bfloat16"],
}
_BY_NUMBER = dict(enumerate(TRITON_STRING_TO_NUMPY.values(), 1))
_NUMBERS = {np.dtype(kind): number for number, kind in _BY_NUMBER.items()}
NUMERIC_DTYPES = _NUMBERS.keys() - {np.dtype(object)}
STRING_KINDS = "OSUT"


def triton_string_to_numpy(triton_type_string: str) -> Any:
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> Any:
    return _BY_NUMBER.get(data_type)


def numpy_to_triton_type(data_type: Any) -> int | None:
    dtype = np.dtype(data_type)
    return _NUMBERS.get(np.dtype(object) if dtype.kind in STRING_KINDS else dtype)


def as_strings(array: Array) -> Array:
    """An object array of `bytes`. Whatever is not `bytes` goes as its text."""
    strings = [each if type(each) is bytes else _as_bytes(each) for each in array.flat]
    return np.array(strings, object).reshape(array.shape)


def _as_bytes(value: object) -> bytes:
    return bytes(value) if isinstance(value, bytes) else str(value).encode()


def serialize_byte_tensor(input_tensor: Array) -> bytes:
    if input_tensor.dtype.kind not in STRING_KINDS:
        raise TritonModelException(f"cannot serialize an array of {input_tensor.dtype} as strings")
    return bytes(utils.serialize_byte_tensor(as_strings(input_tensor)).item()) if input_tensor.size else b""


def deserialize_bytes_tensor(encoded_tensor: bytes) -> Array:
    return np.array(utils.deserialize_bytes_tensor(encoded_tensor), object)
