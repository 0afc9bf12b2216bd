"""Completes a tensor model's config from its graph, and checks one against the other."""

import re
from collections.abc import Sequence
from typing import Any

from serving.core.errors import ContentFault
from serving.core.spec import DYNAMIC, ModelSpec, TensorSpec
from serving.dialects.triton.config import DATA_TYPES, DTYPES, ModelConfig, Options, type_name
from serving.dialects.triton.details import ModelNames
from serving.dialects.triton.validation import fed_tensors

_INDEXED = re.compile(r".*__([0-9]{1,4})")


def complete(config: ModelConfig, spec: ModelSpec, options: Options) -> ModelNames:
    """Changes the config. Returns the graph's names for its tensors."""
    if sequences := [own.name for own in spec.inputs if own.lod_levels]:
        raise ContentFault(f"input {sequences[0]!r} is a LoD tensor; serve this model with `hotserve serve`")
    if options.auto_complete and not (config.input and config.output):
        _complete_batching(config, spec, options)
        _list_tensors(config, spec)
    states = [state.output_name for state in config.sequence_batching.state]
    fetched = list(dict.fromkeys([tensor.name for tensor in config.output] + states))
    inputs = _pair("input", fed_tensors(config), spec.inputs, config.backend)
    declared = spec.outputs or _unseen_outputs(fetched)
    outputs = _pair("output", fetched, declared, config.backend)
    if unfed := [own.name for own in spec.inputs if own not in inputs.values()]:
        raise ContentFault(f"the model takes the input {unfed[0]!r}, which its config does not list")
    for side, tensors, pairs in (("input", config.input, inputs), ("output", config.output, outputs)):
        for tensor in tensors:
            if own := pairs.get(tensor.name):
                if options.auto_complete:
                    _fill(tensor, own, config.max_batch_size > 0)
                _compare(f"{side} {tensor.name!r}", tensor, own, config)
    return ModelNames(*({name: own.name for name, own in pairs.items()} for pairs in (inputs, outputs)))


def _unseen_outputs(names: list[str]) -> list[TensorSpec]:
    """Some TorchScript models show their outputs only by running. The engine numbers a list's."""
    matches = [_INDEXED.fullmatch(name) for name in names]
    if not all(matches):
        return [TensorSpec(name) for name in names]
    return [TensorSpec(f"output_{at}") for at in range(max((int(m[1]) + 1 for m in matches if m), default=0))]


def _complete_batching(config: ModelConfig, spec: ModelSpec, options: Options) -> None:
    shapes = {own.name: own.shape or () for own in spec.inputs + spec.outputs}
    can_batch = all(shape[:1] == (DYNAMIC,) for shape in shapes.values())
    # Dims that are written out in full say that there is no batch axis.
    is_whole = any(
        tensor.dims and len(model_dims(tensor)) == len(shapes.get(tensor.name, ()))
        for tensor in (*config.input, *config.output)
    )
    if can_batch and not is_whole and not config.max_batch_size:
        config.max_batch_size = options.default_max_batch_size
    if config.max_batch_size > 1 and not config.WhichOneof("scheduling_choice"):
        config.dynamic_batching.SetInParent()


def _list_tensors(config: ModelConfig, spec: ModelSpec) -> None:
    known = {*fed_tensors(config), *(state.output_name for state in config.sequence_batching.state)}
    for tensors, declared in ((config.input, spec.inputs), (config.output, spec.outputs)):
        if {tensor.name for tensor in tensors} <= {own.name for own in declared}:
            listed = known | {tensor.name for tensor in tensors}
            for own in declared:
                if own.name not in listed:
                    tensors.add(name=own.name)
    if not config.output or any(own.dtype is None for own in spec.inputs + spec.outputs):
        raise ContentFault("the model does not declare its tensors, so config.pbtxt must list them all")


def _pair(side: str, names: list[str], declared: Sequence[TensorSpec], backend: str) -> dict[str, TensorSpec]:
    by_name = {own.name: own for own in declared}
    if backend == "pytorch" and not set(names) <= set(by_name):
        # NAME__INDEX gives a position, and so does the order of the config.
        matches = [match for name in names if (match := _INDEXED.fullmatch(name))]
        places = [int(m[1]) for m in matches] if len(matches) == len(names) else list(range(len(names)))
        if len(set(places)) < len(places):
            raise ContentFault(f"two of the {side}s {names} have the same index")
        by_name = {name: declared[at] for name, at in zip(names, places, strict=True) if at < len(declared)}
    elif backend == "tensorflow":
        by_name = {f"{own.name}:0": own for own in declared} | by_name
    for name in names:
        if name not in by_name:
            listed = ", ".join(repr(own.name) for own in declared)
            raise ContentFault(f"its config lists the {side} {name!r}, but the model's {side}s are {listed}")
    return {name: by_name[name] for name in names}


def _fill(tensor: Any, own: TensorSpec, has_batch: bool) -> None:
    tensor.data_type = tensor.data_type or DATA_TYPES.get(own.dtype or "", 0)
    if not tensor.dims and own.dtype is not None:
        dims = (own.shape or ())[has_batch:]
        tensor.dims.extend(dims or [1])
        if not dims:
            tensor.reshape.SetInParent()


def model_dims(tensor: Any) -> list[int]:
    return list(tensor.reshape.shape if tensor.HasField("reshape") else tensor.dims)


def _compare(what: str, tensor: Any, own: TensorSpec, config: ModelConfig) -> None:
    if own.dtype and tensor.data_type in DTYPES and DTYPES[tensor.data_type] != own.dtype:
        actual = type_name(DATA_TYPES[own.dtype]) if own.dtype in DATA_TYPES else own.dtype
        raise ContentFault(
            f"{what} is {type_name(tensor.data_type)} in the config, but {actual} in the model"
        )
    if own.shape is None or not tensor.dims:
        return
    batch = config.max_batch_size
    written = [DYNAMIC] * (batch > 0) + model_dims(tensor)
    sizes = zip(written, own.shape, strict=False)
    # Paddle models often run on other sizes than they declare.
    differs = config.backend != "paddle" and any(a != b and DYNAMIC not in (a, b) for a, b in sizes)
    if differs or len(written) != len(own.shape):
        note = f" (max_batch_size is {batch}, so a batch axis comes before its dims)" if batch else ""
        raise ContentFault(
            f"{what} has shape {list(own.shape)} in the model, but {written} in the config{note}"
        )
    if batch and own.shape[0] != DYNAMIC and (batch, own.shape[0]) != (1, 1):
        raise ContentFault(
            f"max_batch_size is {batch}, but the first axis of {what} is fixed at {own.shape[0]}"
        )
