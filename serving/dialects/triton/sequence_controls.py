"""The tensors that `sequence_batching` adds to a request: control inputs and implicit state."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from serving.core.errors import ContentFault, InvalidRequest
from serving.core.request import SequenceStep
from serving.core.tensor import Array, Tensor, Tensors
from serving.dialects.triton.python_backend.datatypes import deserialize_bytes_tensor, triton_to_numpy_type

_FALSE_TRUE = {"int32_false_true": np.int32, "fp32_false_true": np.float32, "bool_false_true": np.bool_}


class Controls:
    def __init__(self, config: Any) -> None:
        self._shape = (1, 1) if config.max_batch_size else (1,)
        self._flags: list[tuple[str, str, Array]] = []
        self._keys: list[tuple[str, np.dtype[Any]]] = []
        for tensor in config.sequence_batching.control_input:
            for control in tensor.control:
                kind = control.Kind.Name(control.kind).removeprefix("CONTROL_SEQUENCE_").lower()
                if kind == "corrid":
                    self._keys.append((tensor.name, _dtype(control.data_type, tensor.name)))
                else:
                    self._flags.append((tensor.name, kind, _false_true(control, tensor.name)))

    def tensors(self, step: SequenceStep | None) -> Tensors:
        """None stands for a slot that has no request."""
        flags = {"ready": step is not None, "start": step and step.start, "end": step and step.end}
        tensors = {
            name: Tensor(np.full(self._shape, values[1 if flags[kind] else 0]))
            for name, kind, values in self._flags
        }
        for name, dtype in self._keys:
            tensors[name] = Tensor(np.full(self._shape, _key_as(dtype, step.key if step else 0), dtype))
        return tensors


def _key_as(dtype: np.dtype[Any], key: int | str) -> int | bytes:
    if not key:
        return b"" if dtype.hasobject else 0
    if dtype.hasobject:
        return str(key).encode()
    if isinstance(key, str) or not np.iinfo(dtype).min <= key <= np.iinfo(dtype).max:
        raise InvalidRequest(f"the model's CONTROL_SEQUENCE_CORRID takes a sequence_id of type {dtype}")
    return key


def _false_true(control: Any, name: str) -> Array:
    given: list[Array] = [
        np.array(values, kind) for field, kind in _FALSE_TRUE.items() if (values := getattr(control, field))
    ]
    if len(given) != 1 or len(given[0]) != 2:
        raise ContentFault(f"control input {name!r} needs two values in one of {', '.join(_FALSE_TRUE)}")
    return given[0]


def _dtype(data_type: int, name: str) -> np.dtype[Any]:
    if (kind := triton_to_numpy_type(data_type)) is None:
        raise ContentFault(f"{name!r} in sequence_batching needs a data_type")
    dtype: np.dtype[Any] = np.dtype(kind)
    return dtype


def blank(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return np.full(shape, b"" if dtype.hasobject else 0, dtype)


def initial_state(folder: Path, config: Any) -> Tensors:
    rows = (1,) if config.max_batch_size else ()
    return {
        state.input_name: Tensor((array := _initial_array(folder, state)).reshape(rows + array.shape))
        for state in config.sequence_batching.state
    }


def _initial_array(folder: Path, state: Any) -> Array:
    dtype, what = _dtype(state.data_type, state.input_name), f"the initial_state of {state.input_name!r}"
    if not state.initial_state:
        return blank(tuple(1 if size < 0 else size for size in state.dims), dtype)
    initial = state.initial_state[0]
    shape = tuple(initial.dims)
    fits = len(shape) == len(state.dims) and all(
        size >= 0 and own in (-1, size) for own, size in zip(state.dims, shape, strict=True)
    )
    if len(state.initial_state) > 1 or initial.data_type != state.data_type or not fits:
        raise ContentFault(f"{what} must be given once, with its state's data_type and fixed dims that fit")
    if not initial.data_file:
        return blank(shape, dtype)
    path = folder / "initial_state" / initial.data_file
    if not (path.resolve().is_relative_to(folder.resolve()) and path.is_file()):
        raise ContentFault(f"{what} is in {path}, which is not a file of the model")
    try:
        data = path.read_bytes()
        return (deserialize_bytes_tensor(data) if dtype.hasobject else np.frombuffer(data, dtype)).reshape(
            shape
        )
    except (ValueError, struct.error):
        raise ContentFault(f"{what} has dims {list(shape)}, which {path} does not fit") from None
