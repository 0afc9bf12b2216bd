"""Checks a request against a model's config, in the words that Triton's clients look for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from serving.core.declaration import Declaration
from serving.core.errors import InternalError, InvalidRequest, quote
from serving.core.request import Request
from serving.core.signature import Signature
from serving.core.spec import DYNAMIC
from serving.core.tensor import DTYPE_BY_NAME, Array, NamedTensor, Tensor, Tensors
from serving.dialects.triton.config import DTYPES
from serving.dialects.triton.details import read_details
from serving.dialects.triton.wire.tensors import DATATYPES

Shape = tuple[int, ...]


class _Port:
    """An input or an output. Its shapes include the batch axis."""

    def __init__(self, tensor: Any, own_name: str, has_batch: bool) -> None:
        batch = (DYNAMIC,) if has_batch else ()
        self.name: str = tensor.name
        self.own_name = own_name
        self.dtype = DTYPE_BY_NAME[DTYPES[tensor.data_type]]
        self.shape: Shape = (*batch, *tensor.dims)
        self.own_shape: Shape | None = (*batch, *tensor.reshape.shape) if tensor.HasField("reshape") else None
        self.last_fit: Shape | None = None  # most requests repeat it


class ConfigSignature(Signature):
    def __init__(self, declaration: Declaration) -> None:
        super().__init__(declaration.spec)
        config, _, names = read_details(declaration.details)
        inputs, outputs = names or ({}, {})
        self._model: str = config.name
        self._max_rows: int = config.max_batch_size
        self._is_python = names is None
        self._has_sequences: bool = config.HasField("sequence_batching")
        self._is_iterative: bool = config.sequence_batching.iterative_sequence
        self._fed = {t.name: _Port(t, inputs.get(t.name, t.name), self._max_rows > 0) for t in config.input}
        self._fetched = {
            t.name: _Port(t, outputs.get(t.name, t.name), self._max_rows > 0) for t in config.output
        }
        self._required = [self._fed[t.name] for t in config.input if not (t.optional and self._is_python)]

    def bind(self, request: Request) -> Tensors:
        bound: Tensors = {}
        rows = None
        for given in request.inputs:
            port = self._fed.get(given.name) or self._fed.get(given.alias)
            if port is None:
                name = quote(given.name or given.alias)
                raise InvalidRequest(f"unexpected inference input {name} for model '{self._model}'")
            if port.own_name in bound:
                raise InvalidRequest(f"input '{port.name}' already exists in request")
            tensor = _coerced(given.tensor, port) if request.coerce else given.tensor
            array = tensor.array
            if array.dtype != port.dtype or array.shape != port.last_fit:
                self._check(port, array, request.parts)
            if self._max_rows:
                if rows is not None and rows != len(array):
                    raise InvalidRequest(
                        f"input '{port.name}' batch size does not match other inputs for '{self._model}'"
                    )
                rows = len(array)
            if port.own_shape is not None:
                tensor = Tensor(_reshaped(array, port.shape, port.own_shape))
            bound[port.own_name] = tensor
        if len(bound) < len(self._fed):
            self._check_required(bound)
        for name in request.outputs:
            if name not in self._fetched:
                raise InvalidRequest(f"unexpected inference output {quote(name)} for model '{self._model}'")
        if self._has_sequences:
            self._check_step(request, rows)
        return bound

    def select(self, outputs: Tensors, wanted: Sequence[str]) -> list[NamedTensor]:
        """A Python model's outputs go out as they are, since real models depend on that."""
        selected = []
        for name in dict.fromkeys(wanted) if wanted else self._fetched:
            port = self._fetched.get(name)
            if port is None or (tensor := outputs.get(port.own_name)) is None:
                if self._is_python:
                    continue
                raise InternalError(f"model '{self._model}' did not return the output {quote(name)}")
            array = tensor.array
            if not self._is_python and array.dtype != port.dtype:
                raise InternalError(
                    f"model '{self._model}' returned the output '{name}' as {_datatype(array.dtype)}, "
                    f"but its config says {_datatype(port.dtype)}"
                )
            if port.own_shape is not None and _fits(array.shape, port.own_shape):
                array = _reshaped(array, port.own_shape, port.shape)
            selected.append(NamedTensor(name, name, Tensor(array)))
        return selected

    def blame(self, inputs: Tensors, failure: Exception) -> InvalidRequest:
        shapes = (
            f"input '{port.name}' has shape {_shown(inputs[port.own_name].array.shape)}"
            for port in self._required
        )
        return InvalidRequest(f"{failure} ({'; '.join(shapes)})")

    def _check(self, port: _Port, array: Array, parts: int) -> None:
        if array.dtype != port.dtype:
            raise InvalidRequest(
                f"inference input '{port.name}' data-type is '{_datatype(array.dtype)}', "
                f"but model '{self._model}' expects '{_datatype(port.dtype)}'"
            )
        if not _fits(array.shape, port.shape):
            hint = "; the first dimension is the batch, since max_batch_size is above 0" * bool(
                self._max_rows
            )
            raise InvalidRequest(
                f"unexpected shape for input '{port.name}' for model '{self._model}'. "
                f"Expected {_shown(port.shape)}, got {_shown(array.shape)}{hint}"
            )
        if self._max_rows and not 0 < len(array) <= self._max_rows * parts:
            bound = f"<= {self._max_rows}" if len(array) else ">= 1"
            raise InvalidRequest(f"inference request batch-size must be {bound} for '{self._model}'")
        if parts == 1:
            port.last_fit = array.shape

    def _check_required(self, bound: Tensors) -> None:
        if missing := [port.name for port in self._required if port.own_name not in bound]:
            raise InvalidRequest(
                f"expected {len(self._required)} inputs but got {len(bound)} inputs for model "
                f"'{self._model}': missing required input(s) {missing}"
            )

    def _check_step(self, request: Request, rows: int | None) -> None:
        if not (self._is_iterative or (request.sequence and request.sequence.key)):
            raise InvalidRequest(
                f"inference request to model '{self._model}' must specify a non-zero or non-empty "
                "correlation ID"
            )
        if rows not in (None, 1):
            raise InvalidRequest(
                f"inference request to model '{self._model}' must specify batch-size 1, as a sequence's step"
            )


def signature(declaration: Declaration) -> Signature:
    return ConfigSignature(declaration)


def _coerced(tensor: Tensor, port: _Port) -> Tensor:
    """Paddle's clients often leave the batch axis out."""
    if tensor.lod:
        raise InvalidRequest(f"input '{port.name}' has a lod, which a model in a repository cannot take")
    if tensor.array.ndim == len(port.shape) - 1 and port.shape[0] in (DYNAMIC, 1):
        return Tensor(tensor.array[np.newaxis])
    return tensor


def _fits(shape: Shape, pattern: Shape) -> bool:
    return len(shape) == len(pattern) and all(b in (DYNAMIC, a) for a, b in zip(shape, pattern, strict=True))


def _reshaped(array: Array, source: Shape, target: Shape) -> Array:
    """The free axes keep their sizes, in order."""
    free = (size for size, declared in zip(array.shape, source, strict=True) if declared == DYNAMIC)
    return array.reshape([next(free) if size == DYNAMIC else size for size in target])


def _shown(shape: Shape) -> str:
    return f"[{','.join(map(str, shape))}]"


def _datatype(dtype: np.dtype[Any]) -> str:
    return DATATYPES.get(dtype, dtype.name)
