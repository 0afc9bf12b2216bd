"""Paddle Serving's tensors to the core's and back, whichever encoding carries them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from serving.core.errors import InternalError, InvalidRequest, TooLarge, quote
from serving.core.request import Request, Response
from serving.core.tensor import DTYPE_BY_NAME, NAME_BY_DTYPE, Array, Lod, NamedTensor, Tensor
from serving.dialects.paddle.elem_types import CODES, DTYPES, FIELDS, RAW_FIELD

# The type of one value in each typed field. Complex numbers travel as pairs.
FIELD_DTYPES: dict[str, np.dtype[Any]] = {
    "int64_data": np.dtype("int64"),
    "float_data": np.dtype("float32"),
    "int_data": np.dtype("int32"),
    "float64_data": np.dtype("float64"),
    "bool_data": np.dtype("bool"),
    "complex64_data": np.dtype("float32"),
    "complex128_data": np.dtype("float64"),
}

# Each of these becomes a Python object, at many times the two bytes that it can take on the wire.
MAX_NAMES = 4096  # tensors and fetch names together
_MAX_ITEMS = 1 << 20  # strings, or LoD offsets, in one tensor
_MAX_RANK = 32
_DTYPE_BY_CODE = {code: DTYPE_BY_NAME[name] for code, name in DTYPES.items()}
# The stock brpc client sends these types with the config's shape, whatever the array's was.
_UNRELIABLE_SHAPE_CODES = frozenset(CODES[name] for name in ("float16", "uint8", "int8"))


class PaddleRequest(Struct, gc=False):
    request: Request
    profile: bool
    log_id: int


def field_of(code: int, name: str) -> str:
    field = FIELDS.get(code)
    if field is None:
        raise InvalidRequest(f"input {quote(name)} has elem_type {code}; the known ones are {sorted(FIELDS)}")
    return field


def check_name_count(count: int) -> None:
    if count > MAX_NAMES:
        raise TooLarge(f"the request holds over {MAX_NAMES} tensors and fetch names")


def string_values(strings: Sequence[str], name: str) -> Array:
    if len(strings) > _MAX_ITEMS:
        raise TooLarge(f"input {quote(name)} holds over {_MAX_ITEMS} strings")
    return np.array([string.encode() for string in strings], object)


def build_input(
    name: str, alias: str, code: int, shape: Sequence[int], lod: Sequence[int], values: Array
) -> NamedTensor:
    """`values` is flat: the typed field's values, or the raw field's bytes."""
    dtype = _DTYPE_BY_CODE[code]
    shape = shape[: _MAX_RANK + 1]
    count, spare = divmod(values.nbytes, dtype.itemsize)
    if spare or len(shape) > _MAX_RANK or count != math.prod(shape) or (shape and min(shape) < 0):
        mended = None if spare or len(shape) > _MAX_RANK else _mend_shape(code, shape, count)
        if mended is None:
            raise InvalidRequest(
                f"input {quote(alias or name)} has shape {list(shape)}, but holds "
                f"{values.nbytes / dtype.itemsize:.12g} elements "
                f"of elem_type {code} ({DTYPES[code].replace('object', 'string')}, in {FIELDS[code]})"
            )
        shape = mended
    if values.dtype != dtype:
        values = values != 0 if dtype.kind == "b" else values.view(dtype)
    try:
        array = values.reshape(shape)
    except ValueError:  # no elements, yet more axes' worth than can be addressed
        raise InvalidRequest(f"input {quote(alias or name)} has the invalid shape {list(shape)}") from None
    if len(lod) > _MAX_ITEMS:
        raise TooLarge(f"input {quote(alias or name)} holds over {_MAX_ITEMS} lod offsets")
    return NamedTensor(name, alias, Tensor(array, _split_levels(lod) if lod else ()))


def _mend_shape(code: int, shape: Sequence[int], count: int) -> Sequence[int] | None:
    """The stock clients often send the config's shape, which lacks the batch axis or has -1 for it."""
    known = [size for size in shape if size != -1]
    row = math.prod(known)
    if code == CODES["object"] and count == 1:
        return (1,)
    if not row or min(known, default=0) < 0 or count % row:
        return None
    if len(known) == len(shape) - 1:
        return [count // row if size == -1 else size for size in shape]
    if len(known) == len(shape) and count and code in _UNRELIABLE_SHAPE_CODES:
        return (count // row, *shape)
    return None


def _split_levels(offsets: Sequence[int]) -> Lod:
    """A 0 opens a new level, unless it follows another 0: that is an empty sequence."""
    levels: list[list[int]] = []
    for offset in offsets:
        if not levels or (offset == 0 and levels[-1][-1] != 0):
            levels.append([])
        levels[-1].append(offset)
    return tuple(map(tuple, levels))


def engine_name(response: Response) -> str:
    """A chain answers under its last model's."""
    declaration = response.served and response.served.declaration
    graph = declaration.graph if declaration and declaration.dialect == "paddle" else None
    return f"GeneralInferOp_{len(graph.steps) - 1 if graph else 0}"


def output_values(output: NamedTensor) -> tuple[int, str, Array]:
    """An output's elem_type, the field that carries it, and that field's flat values."""
    values = output.tensor.array.ravel()
    code = CODES.get(NAME_BY_DTYPE[values.dtype])
    if code is None:  # the wider unsigned types have no code
        if values.size and values.max() > np.iinfo(np.int64).max:
            raise InternalError(f"output {output.alias!r} holds a number too large for this protocol's int64")
        code, values = CODES["int64"], values.astype(np.int64)
    field = FIELDS[code]
    if field == RAW_FIELD:
        return code, field, values.view(np.uint8)
    return code, field, values.view(FIELD_DTYPES[field]) if values.dtype.kind == "c" else values
