"""The rules that a config must keep. Every function raises `ContentFault`."""

import math
from collections import Counter
from typing import Any, get_args

from serving.core.declaration import Rerun
from serving.core.errors import ContentFault
from serving.core.spec import DYNAMIC
from serving.dialects.triton.config import DTYPES, ModelConfig

RERUN_PARAMETER = "hotserve_rerun"


def parameter(config: ModelConfig, key: str) -> str:
    """Looking a missing key up would add it."""
    return str(config.parameters[key].string_value) if key in config.parameters else ""


def fed_tensors(config: ModelConfig) -> list[str]:
    """The model's inputs: the clients', and then those that the sequence scheduler adds."""
    sequences = config.sequence_batching
    added = [control.name for control in sequences.control_input] + [s.input_name for s in sequences.state]
    return list(dict.fromkeys([tensor.name for tensor in config.input] + added))


def check_config(config: ModelConfig) -> None:
    """What auto-complete cannot mend."""
    if config.max_batch_size < 0:
        raise ContentFault("max_batch_size must not be negative")
    for side, tensors in (("input", config.input), ("output", config.output)):
        for name, count in Counter(tensor.name for tensor in tensors).items():
            if not name or count > 1:
                raise ContentFault(f"{side} {name!r} is listed twice" if name else f"an {side} has no name")
    if config.model_repository_agents.agents:
        raise ContentFault("model_repository_agents is not supported, so the files would be served unchecked")
    if parameter(config, RERUN_PARAMETER) not in ("", *get_args(Rerun)):
        raise ContentFault(f"the parameter {RERUN_PARAMETER} must be one of {', '.join(get_args(Rerun))}")
    if (
        config.model_transaction_policy.decoupled
        and config.backend != "python"
        and not config.HasField("ensemble_scheduling")
    ):
        raise ContentFault("only a Python model can be decoupled")
    _check_priorities(config.dynamic_batching)


def check_completed(config: ModelConfig) -> None:
    check_config(config)
    for side, tensors in (("input", config.input), ("output", config.output)):
        for tensor in tensors:
            _check_tensor(f"{side} {tensor.name!r}", tensor)
    for tensor in config.input:
        if tensor.format and len(tensor.dims) != 3:
            raise ContentFault(f"input {tensor.name!r} has an image format, so it needs 3 dims")
    for batching in (config.dynamic_batching, config.sequence_batching.oldest):
        if not all(0 < size <= config.max_batch_size for size in batching.preferred_batch_size):
            raise ContentFault(
                f"preferred_batch_size must be from 1 to max_batch_size, {config.max_batch_size}"
            )
    if config.response_cache.enable and config.model_transaction_policy.decoupled:
        raise ContentFault("a decoupled model cannot use the response cache")


def _check_priorities(batching: Any) -> None:
    levels = batching.priority_levels
    if levels and not 1 <= batching.default_priority_level <= levels:
        raise ContentFault(f"default_priority_level must be from 1 to priority_levels, {levels}")
    if levels and not all(1 <= level <= levels for level in batching.priority_queue_policy):
        raise ContentFault(f"the keys of priority_queue_policy must be from 1 to priority_levels, {levels}")


def _check_tensor(what: str, tensor: Any) -> None:
    if tensor.data_type not in DTYPES:
        raise ContentFault(f"{what} needs a data_type")
    if not tensor.dims:
        raise ContentFault(f"{what} needs dims; for a scalar, write dims: [1] and reshape {{ shape: [] }}")
    if any(size < 1 and size != DYNAMIC for size in (*tensor.dims, *tensor.reshape.shape)):
        raise ContentFault(f"each dimension of {what} must be at least 1, or -1 for any size")
    if tensor.HasField("reshape") and _volumes(tensor.dims) != _volumes(tensor.reshape.shape):
        raise ContentFault(
            f"{what} has dims {list(tensor.dims)}, which cannot be reshaped to {list(tensor.reshape.shape)}"
        )


def _volumes(shape: list[int]) -> list[int]:
    """The number of elements between each free axis and the next."""
    free = [axis for axis, size in enumerate(shape) if size == DYNAMIC]
    return [math.prod(shape[a + 1 : b]) for a, b in zip([-1, *free], [*free, len(shape)], strict=True)]
