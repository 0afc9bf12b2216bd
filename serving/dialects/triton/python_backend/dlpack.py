"""DLPack to and from numpy.

numpy holds neither GPU memory nor bfloat16. Those pass through the framework that the model has imported.
"""

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from serving.core.tensor import DTYPE_BY_NAME, Array
from serving.dialects.triton.python_backend.errors import TritonModelException

CPU_DEVICE = (1, 0)
_BFLOAT16 = DTYPE_BY_NAME["bfloat16"]


class _Capsule:
    """numpy takes only objects that make capsules."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU_DEVICE


def array_from(source: Any) -> Array:
    """Shares CPU memory, and copies from a GPU."""
    try:
        array = np.from_dlpack(source if hasattr(source, "__dlpack__") else _Capsule(source))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        if torch := sys.modules.get("torch"):
            tensor = torch.from_dlpack(source).cpu()
            is_bfloat16 = tensor.dtype == torch.bfloat16
            array = tensor.view(torch.int16).numpy().view(_BFLOAT16) if is_bfloat16 else tensor.numpy()
        elif cupy := sys.modules.get("cupy"):
            array = cupy.from_dlpack(source).get()
        else:
            raise TritonModelException(f"cannot read this DLPack tensor: {error}") from None
    if array.flags.writeable:
        return array
    # numpy takes every capsule of the older kind, which cannot say, for read-only.
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def capsule_of(array: Array, **options: Any) -> Any:
    if not (array.flags.writeable and array.flags.c_contiguous):
        array = array.copy()
    if array.dtype == _BFLOAT16 and (torch := sys.modules.get("torch")):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).__dlpack__(**options)
    try:
        return array.__dlpack__(**options)
    except BufferError:
        raise TritonModelException(f"DLPack does not support tensors of {array.dtype}") from None
