"""Tensors as they pass between dialects and engines."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Array = NDArray[Any]
Lod = tuple[tuple[int, ...], ...]

_VIEW_FROM_BYTES = 16 << 10  # below it, a view costs more than a copy
_PLAIN_TYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128", "object"),
)
DTYPE_BY_NAME: dict[str, np.dtype[Any]] = {name: np.dtype(name) for name in _PLAIN_TYPES}
if np.__version__.startswith("1."):
    # Hosted code may bring its own numpy, and ml_dtypes needs numpy 2. The bits still pass through.
    DTYPE_BY_NAME["bfloat16"] = np.dtype([("bfloat16", np.uint16)])
else:
    import ml_dtypes

    DTYPE_BY_NAME["bfloat16"] = np.dtype(ml_dtypes.bfloat16)
# A lookup, because `dtype.name` costs microseconds.
NAME_BY_DTYPE = {dtype: name for name, dtype in DTYPE_BY_NAME.items()}


class Tensor(Struct, gc=False):
    """An array, with Paddle's LoD offsets (one tuple a level) if its rows form sequences.

    Strings are object arrays of `bytes`. An array may be read-only, or a view of shared memory.
    """

    array: Array
    lod: Lod = ()


Tensors = dict[str, Tensor]


class NamedTensor(Struct, gc=False):
    """A tensor under the names that a client knows it by. Either name may be empty in a request."""

    name: str
    alias: str
    tensor: Tensor


def raw_bytes(array: Array) -> bytes | memoryview:
    """The elements in row-major order. Many are not copied, where they already lie that way."""
    return array.tobytes() if array.nbytes < _VIEW_FROM_BYTES else array.ravel().view(np.uint8).data


def stack_rows(parts: Sequence[Tensors]) -> Tensors:
    """Joins the parts along their first axis, into aligned arrays."""
    if len(parts) == 1:
        return {
            name: tensor if tensor.array.flags.aligned else Tensor(tensor.array.copy(), tensor.lod)
            for name, tensor in parts[0].items()
        }
    return {name: Tensor(np.concatenate([part[name].array for part in parts])) for name in parts[0]}


def copy_tensors(tensors: Tensors) -> Tensors:
    return {name: Tensor(tensor.array.copy(), tensor.lod) for name, tensor in tensors.items()}
