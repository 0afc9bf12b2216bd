"""Names what a config asks for and does not get."""

from collections.abc import Iterator
from typing import Any

from serving.dialects.triton.config import ModelConfig, Options
from serving.dialects.triton.instances import OPENVINO_BACKENDS, THREAD_PARAMETERS, Group
from serving.dialects.triton.validation import RERUN_PARAMETER

_IDLE_FIELDS = (
    *("runtime", "batch_input", "batch_output", "cc_model_filenames", "model_metrics", "model_operations"),
    "ensemble_scheduling.max_inflight_requests",
    *("optimization.graph", "optimization.priority", "optimization.cuda"),
    *("optimization.execution_accelerators", "optimization.eager_batching"),
    *("optimization.gather_kernel_buffer_threshold", "sequence_batching.direct.minimum_slot_utilization"),
    *("instance_group.rate_limiter", "instance_group.profile"),
    *("instance_group.secondary_devices", "instance_group.host_policy", "instance_group.passive"),
    *("input.is_shape_tensor", "input.is_non_linear_format_io"),
    *("output.is_shape_tensor", "output.is_non_linear_format_io"),
)
_IDLE_FOR_TENSOR_MODELS = ("input.allow_ragged_batch", "input.optional")
# Streams and ensembles keep the order of any other model's replies.
_IDLE_IF_DECOUPLED = ("dynamic_batching.preserve_ordering", "sequence_batching.oldest.preserve_ordering")


def notes_on(config: ModelConfig, options: Options) -> Iterator[str]:
    """For a config whose instance groups are as they were written."""
    is_python = config.backend == "python" or config.HasField("ensemble_scheduling")  # neither is an engine
    fields: tuple[str, ...] = _IDLE_FIELDS if is_python else _IDLE_FIELDS + _IDLE_FOR_TENSOR_MODELS
    if config.model_transaction_policy.decoupled:
        fields += _IDLE_IF_DECOUPLED
    idle = [path for path in fields if _is_set(config, path.split("."))]
    if not is_python:
        known = (RERUN_PARAMETER, THREAD_PARAMETERS[config.backend])
        idle += [f"the parameter {key}" for key in sorted(config.parameters) if key not in known]
    if idle:
        yield f"not honoured in its config: {', '.join(idle)}"
    if config.response_cache.enable and not options.has_cache:
        yield "response_cache is not honoured without --cache-config local,size=BYTES"
    elif config.response_cache.enable and config.HasField("sequence_batching"):
        yield "response_cache is not honoured for sequences"
    kinds = {group.kind for group in config.instance_group}
    if Group.KIND_GPU in kinds and (options.cpu_only or config.backend in OPENVINO_BACKENDS):
        yield "KIND_GPU runs on the CPU, " + ("by --device cpu" if options.cpu_only else "through OpenVINO")
    if Group.KIND_MODEL in kinds and not is_python:
        yield "KIND_MODEL runs on the CPU"


def _is_set(message: Any, path: list[str]) -> bool:
    for field, value in message.ListFields():
        if field.name == path[0]:
            parts = value if field.is_repeated else [value]
            return len(path) == 1 or any(_is_set(part, path[1:]) for part in parts)
    return False
