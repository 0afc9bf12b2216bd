"""The protocol's datatypes, and tensors as raw bytes."""

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from serving.core.dialect import Bytes
from serving.core.errors import InvalidRequest, TooLarge, quote
from serving.core.tensor import DTYPE_BY_NAME, Array, raw_bytes

DTYPES: dict[str, np.dtype[Any]] = {
    **{
        f"{kind}{bits}".upper(): np.dtype(f"{kind}{bits}")
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BOOL": np.dtype("bool"),
    "BF16": DTYPE_BY_NAME["bfloat16"],
    "BYTES": np.dtype("object"),
}
DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}

# Each of these becomes a Python object, at many times the few bytes that it can take on the wire.
MAX_NAMES = 4096  # tensors and parameters
_MAX_STRINGS = 1 << 22
_MAX_RANK = 32
_LENGTH = struct.Struct("<I")
# Clients describe request after request alike, so what is made of a short description is kept.
KEPT_DESCRIPTIONS, SHORT_DESCRIPTION_BYTES = 1024, 2048


def check_name_count(count: int) -> None:
    if count > MAX_NAMES:
        raise TooLarge(f"the request holds over {MAX_NAMES} tensors and parameters")


def check_input(name: str, datatype: str, shape: Sequence[int]) -> tuple[np.dtype[Any], int]:
    """An input's dtype, and how many elements it must hold."""
    dtype = DTYPES.get(datatype)
    if dtype is None:
        raise InvalidRequest(
            f"input {quote(name)} has datatype {quote(datatype)}; the known ones are {', '.join(DTYPES)}"
        )
    if len(shape) > _MAX_RANK or (shape and min(shape) < 0):
        raise InvalidRequest(f"input {quote(name)} has the invalid shape {list(shape[: _MAX_RANK + 1])}")
    count = math.prod(shape)
    if count > _MAX_STRINGS and datatype == "BYTES":
        raise TooLarge(f"input {quote(name)} holds over {_MAX_STRINGS} strings")
    return dtype, count


def shaped(name: str, values: Array, shape: Sequence[int]) -> Array:
    try:
        return values.reshape(shape)
    except ValueError:
        if values.size == math.prod(shape):  # no elements, yet more axes' worth than can be addressed
            raise InvalidRequest(f"input {quote(name)} has the invalid shape {list(shape)}") from None
        raise InvalidRequest(
            f"input {quote(name)} has shape {list(shape)}, which takes {math.prod(shape)} elements, "
            f"but holds {values.size}"
        ) from None


def from_raw(name: str, datatype: str, shape: Sequence[int], data: Bytes) -> Array:
    """A view of `data`, where the datatype allows one."""
    dtype, count = check_input(name, datatype, shape)
    if datatype == "BYTES":
        return shaped(name, _split_strings(name, bytes(data), count), shape)
    if len(data) != count * dtype.itemsize:
        raise InvalidRequest(
            f"input {quote(name)} is {datatype} of shape {list(shape)}, which takes "
            f"{count * dtype.itemsize} bytes, but holds {len(data)}"
        )
    values = np.frombuffer(data, np.uint8) != 0 if datatype == "BOOL" else np.frombuffer(data, dtype)
    return shaped(name, values, shape)


def raw_reader(name: str, datatype: str, shape: Sequence[int]) -> Callable[[Bytes], Array]:
    """`from_raw`, with its checks made once for all the requests that describe an input so."""
    dtype, count = check_input(name, datatype, shape)
    size = count * dtype.itemsize if count and datatype not in ("BYTES", "BOOL") else None

    def read(data: Bytes) -> Array:
        return np.ndarray(shape, dtype, data) if len(data) == size else from_raw(name, datatype, shape, data)

    return read


def _split_strings(name: str, data: bytes, most: int) -> Array:
    strings: list[bytes] = []
    end = 0
    while end + _LENGTH.size <= len(data) and len(strings) < most:
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(data, end)[0]
        strings.append(data[start:end])
    if end != len(data):
        raise InvalidRequest(
            f"input {quote(name)} must hold exactly {most} strings, each as a 4-byte length and its bytes"
        )
    return np.array(strings, object)


def to_raw(array: Array) -> Bytes:
    if array.dtype.hasobject:
        return b"".join([part for string in array.flat for part in (_LENGTH.pack(len(string)), string)])
    return raw_bytes(array)


def raw_parts(array: Array, count: int) -> list[Bytes]:
    """The bytes of numbers, in so many equal parts."""
    whole, size = array.tobytes(), array.nbytes // count
    return [whole[index * size : (index + 1) * size] for index in range(count)]


def is_finite_number(array: Array) -> bool:
    return array.dtype.kind in "iub" or (array.dtype.kind == "f" and bool(np.isfinite(array).all()))
