"""A model's tensors."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from serving.core import tensor as core
from serving.core.tensor import Array
from serving.dialects.triton.python_backend import dlpack
from serving.dialects.triton.python_backend.datatypes import (
    NUMERIC_DTYPES,
    STRING_KINDS,
    as_strings,
    numpy_to_triton_type,
)
from serving.dialects.triton.python_backend.errors import TritonModelException
from serving.dialects.triton.python_backend.text import as_text


class Tensor:
    __slots__ = ("_array", "_name", "_sent")

    def __init__(self, name: str, numpy_array: Array) -> None:
        self._name = name if type(name) is str and name.isascii() and name else _checked_name(name)
        if type(numpy_array) is np.ndarray and numpy_array.dtype in NUMERIC_DTYPES:
            self._array = self._sent = numpy_array
            return
        if not isinstance(numpy_array, np.ndarray | np.generic):
            raise TypeError(f"a Tensor takes a name and a numpy array, not a {type(numpy_array).__name__}")
        array = np.asarray(numpy_array)
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder())
        is_text = array.dtype.kind in STRING_KINDS
        if not (is_text or array.dtype in NUMERIC_DTYPES):
            raise TritonModelException(f"tensor {name!r} is {array.dtype}, which is not supported")
        self._array = array
        # Numbers are sent as they are by then, and strings as they are now.
        self._sent = as_strings(array) if is_text else array

    @staticmethod
    def from_dlpack(name: str, tensor: Any) -> "Tensor":
        return Tensor(name, dlpack.array_from(tensor))

    def name(self) -> str:
        return self._name

    def as_numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def triton_dtype(self) -> int | None:
        return numpy_to_triton_type(self._array.dtype)

    def is_cpu(self) -> bool:
        return True

    def to_dlpack(self) -> Any:
        return dlpack.capsule_of(self._array)

    def __dlpack__(self, stream: object = None, **options: Any) -> Any:
        return dlpack.capsule_of(self._array, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU_DEVICE


def _checked_name(name: object) -> str:
    if not isinstance(name, str | bytes):
        raise TypeError(f"a Tensor takes a name and a numpy array, and a {type(name).__name__} is no name")
    if not name:
        raise TritonModelException("a Tensor's name cannot be an empty string")
    return as_text(name)


def from_core(name: str, array: Array) -> Tensor:
    """Skips the checks, which the gateway has made."""
    tensor = Tensor.__new__(Tensor)
    tensor._name, tensor._array = name, array
    tensor._sent = array.copy() if array.dtype.hasobject else array
    return tensor


def to_core(tensors: Iterable[Tensor]) -> core.Tensors:
    return {each._name: core.Tensor(each._sent) for each in tensors}


def checked_tensors(tensors: Iterable[Tensor], what: str) -> list[Tensor]:
    listed = list(tensors)
    for each in listed:
        if not isinstance(each, Tensor):
            raise TritonModelException(f"{what} must hold only Tensor objects, not {type(each).__name__}")
    return listed
