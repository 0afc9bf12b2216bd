"""Checks a request against a version's inputs and outputs."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from serving.core.errors import InvalidRequest, quote
from serving.core.request import Request
from serving.core.spec import DYNAMIC, ConfiguredTensor, ModelFiles, ModelSpec, TensorSpec
from serving.core.tensor import NAME_BY_DTYPE, NamedTensor, Tensor, Tensors


def pair_with_config(
    declared: Sequence[TensorSpec], configured: Sequence[ConfiguredTensor]
) -> dict[str, ConfiguredTensor]:
    """By name where all names are the model's, else by position: saving a model can rename its outputs."""
    names = [spec.name for spec in declared]
    if all(entry.name in names for entry in configured):
        return {entry.name: entry for entry in configured}
    return dict(zip(names, configured, strict=False))


def configure(spec: ModelSpec, files: ModelFiles) -> ModelSpec:
    """Adds the config's aliases to what the model declares."""

    def merge(declared: Sequence[TensorSpec], config: Sequence[ConfiguredTensor]) -> tuple[TensorSpec, ...]:
        entries = pair_with_config(declared, config)
        return tuple(
            replace(own, alias=entry.alias, dtype=own.dtype or entry.dtype, hide_lod=not entry.has_lod)
            if (entry := entries.get(own.name))
            else replace(own, alias=own.name)
            for own in declared
        )

    return ModelSpec(merge(spec.inputs, files.feeds), merge(spec.outputs, files.fetches))


class Signature:
    """Gateways bind requests with it, and workers select replies. A dialect's may be stricter."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        # Clients feed by name and fetch by alias, so those win where one tensor's alias is another's name.
        self._inputs = {own.alias: own for own in spec.inputs} | {own.name: own for own in spec.inputs}
        self._input_aliases = {own.alias: own for own in spec.inputs}
        self._outputs = {own.name: own for own in spec.outputs} | {own.alias: own for own in spec.outputs}

    def bind(self, request: Request) -> Tensors:
        """The request's inputs under the model's own names, or `InvalidRequest`."""
        bound: Tensors = {}
        for given in request.inputs:
            spec = self._inputs.get(given.name) or self._input_aliases.get(given.alias)
            if spec is None:
                raise InvalidRequest(
                    f"the model has no input {quote(given.name or given.alias)}; "
                    f"its inputs are {_aliases(self.spec.inputs)}"
                )
            if spec.name in bound:
                raise InvalidRequest(f"input {spec.alias!r} is given twice")
            bound[spec.name] = _fit(given.tensor, spec, request.coerce)
        if len(bound) < len(self.spec.inputs):
            missing = [spec for spec in self.spec.inputs if spec.name not in bound]
            raise InvalidRequest(f"the request lacks input {_aliases(missing)}")
        # Some TorchScript models show their outputs only by running.
        if request.outputs and self._outputs:
            self._find_outputs(request.outputs)
        return bound

    def select(self, outputs: Tensors, wanted: Sequence[str]) -> list[NamedTensor]:
        selected = []
        for spec in self._find_outputs(wanted) if wanted else self.spec.outputs:
            tensor = outputs[spec.name]
            if spec.hide_lod and tensor.lod:
                tensor = Tensor(tensor.array)
            selected.append(NamedTensor(spec.name, spec.alias, tensor))
        return selected

    def blame(self, inputs: Tensors, failure: Exception) -> InvalidRequest:
        """Words an engine's refusal of these inputs, naming the tensors that are its likely cause."""
        shapes = [(spec, inputs[spec.name].array.shape) for spec in self.spec.inputs]
        suspects = [
            _shape_complaint(spec, shape) for spec, shape in shapes if not matches_shape(spec, shape)
        ] or [f"input {spec.alias!r} has shape {list(shape)}" for spec, shape in shapes]
        return InvalidRequest(f"{failure} ({'; '.join(suspects)})")

    def _find_outputs(self, wanted: Sequence[str]) -> list[TensorSpec]:
        try:
            # A name that is asked for twice is sent once, so that a reply cannot be multiplied.
            return [self._outputs[name] for name in dict.fromkeys(wanted)]
        except KeyError as unknown:
            raise InvalidRequest(
                f"the model has no output {quote(unknown.args[0])}; "
                f"its outputs are {_aliases(self.spec.outputs)}"
            ) from None


def matches_shape(spec: TensorSpec, shape: Sequence[int]) -> bool:
    return spec.shape is None or all(
        declared in (DYNAMIC, size) for declared, size in zip(spec.shape, shape, strict=True)
    )


def _fit(tensor: Tensor, spec: TensorSpec, coerce: bool) -> Tensor:
    """Checks type, rank and LoD. Sizes are left to the engine: Paddle models often run on other sizes
    than they declare, and their clients rely on it."""
    dtype = NAME_BY_DTYPE[tensor.array.dtype]
    if spec.dtype is not None and dtype != spec.dtype:
        if not (coerce and (dtype, spec.dtype) == ("object", "uint8")):
            given, wanted = (name.replace("object", "string") for name in (dtype, spec.dtype))
            raise InvalidRequest(f"input {spec.alias!r} is {given}, but the model takes {wanted}")
        text = b"".join(string + b"\0" for string in tensor.array.flat)
        tensor = Tensor(np.frombuffer(text, np.uint8), tensor.lod)
    array = tensor.array
    if spec.shape is not None and array.ndim != len(spec.shape):
        if coerce and array.ndim == len(spec.shape) - 1 and not tensor.lod and spec.shape[0] in (DYNAMIC, 1):
            tensor = Tensor(array[np.newaxis])
        elif coerce and array.ndim == len(spec.shape) + 1 and tensor.lod and len(array) == 1:
            tensor = Tensor(array[0, ...], tensor.lod)
        else:
            raise InvalidRequest(_shape_complaint(spec, array.shape))
    if tensor.lod or spec.lod_levels:
        _check_lod(tensor, spec)
    return tensor


def _check_lod(tensor: Tensor, spec: TensorSpec) -> None:
    """Paddle reads wherever the offsets point, without a check of its own."""
    if not tensor.lod:
        raise InvalidRequest(f"input {spec.alias!r} is a LoD tensor, but the request gives no lod")
    rows = len(tensor.array) if tensor.array.ndim else 0
    ends = [len(level) - 1 for level in tensor.lod[1:]] + [rows]
    for level, end in zip(tensor.lod, ends, strict=True):
        if len(level) < 2 or level[0] != 0 or level[-1] != end or any(a > b for a, b in pairwise(level)):
            raise InvalidRequest(
                f"input {spec.alias!r} has lod offsets {list(level[:20])}, which must rise from 0 to {end}"
            )


def _shape_complaint(spec: TensorSpec, shape: Sequence[int]) -> str:
    return f"input {spec.alias!r} has shape {list(shape)}, but the model declares {list(spec.shape or ())}"


def _aliases(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(repr(spec.alias) for spec in specs)
