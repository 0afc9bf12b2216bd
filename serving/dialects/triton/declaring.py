"""From a config to what the core needs to know about a version."""

from typing import Any, cast

from msgspec.structs import replace
from tritonclient.grpc import model_config_pb2

from serving.core.declaration import Declaration, QueuePolicy, Rerun, Schedule, SequencePolicy
from serving.core.errors import ContentFault
from serving.core.spec import DYNAMIC, ModelFiles, ModelSpec, TensorSpec
from serving.dialects.triton.completion import complete, model_dims
from serving.dialects.triton.config import DTYPES, ModelConfig, config_of, labels_of, options_of
from serving.dialects.triton.details import ModelNames, pack_details
from serving.dialects.triton.instances import complete_groups
from serving.dialects.triton.notes import notes_on
from serving.dialects.triton.validation import RERUN_PARAMETER, check_completed, parameter

_MICROSECONDS = 1e6
_QUICK_ROWS = 32
_IDLE_MICROSECONDS = 1_000_000


def declare(files: ModelFiles, spec: ModelSpec) -> Declaration:
    """For a tensor model."""
    config = config_of(files)
    limits_batches = config.max_batch_size or config.HasField("dynamic_batching")
    declaration = declare_config(files, config, complete(config, spec, options_of(files)))
    if not (limits_batches or declaration.schedule.sequences):
        schedule = replace(declaration.schedule, quick_rows=_QUICK_ROWS, preferred_rows=())
        declaration = replace(declaration, schedule=schedule)
    if spec.outputs:
        return declaration
    return replace(declaration, spec=ModelSpec(declaration.spec.inputs, ()))


def declare_config(files: ModelFiles, config: ModelConfig, names: ModelNames | None = None) -> Declaration:
    """Checks the config, and fills in its defaults. The spec is what clients see."""
    options = options_of(files)
    check_completed(config)
    notes = tuple(notes_on(config, options))
    if not config.HasField("ensemble_scheduling"):
        complete_groups(config, options)
        _fill_pinned_memory(config)
    _fill_defaults(config)
    return Declaration(
        "triton",
        spec_of(config),
        pack_details(config, _labels(files, config), names),
        _schedule(config),
        rerun=_rerun(config),
        cacheable=config.response_cache.enable,
        notes=notes,
    )


def _fill_pinned_memory(config: ModelConfig) -> None:
    for memory in ("input_pinned_memory", "output_pinned_memory"):
        if not config.optimization.HasField(memory):
            getattr(config.optimization, memory).enable = True


def _fill_defaults(config: ModelConfig) -> None:
    if not config.version_policy.WhichOneof("policy_choice"):
        config.version_policy.latest.num_versions = 1
    sequences = config.sequence_batching
    if config.HasField("sequence_batching") and not sequences.max_sequence_idle_microseconds:
        sequences.max_sequence_idle_microseconds = _IDLE_MICROSECONDS
    for owner, field in ((config, "dynamic_batching"), (sequences, "oldest")):
        if owner.HasField(field) and config.max_batch_size and not getattr(owner, field).preferred_batch_size:
            getattr(owner, field).preferred_batch_size.append(config.max_batch_size)


def spec_of(config: ModelConfig, reshaped: bool = False) -> ModelSpec:
    """The tensors as clients see them, or else as the model does."""
    batch = (DYNAMIC,) if config.max_batch_size else ()

    def describe(tensor: Any) -> TensorSpec:
        shape = (*batch, *(model_dims(tensor) if reshaped else tensor.dims))
        optional = getattr(tensor, "optional", False)
        return TensorSpec(tensor.name, DTYPES[tensor.data_type], shape, alias=tensor.name, optional=optional)

    return ModelSpec(tuple(map(describe, config.input)), tuple(map(describe, config.output)))


def _labels(files: ModelFiles, config: ModelConfig) -> dict[str, list[bytes]]:
    read = labels_of(files)
    try:
        return {output.name: read[output.label_filename] for output in config.output if output.label_filename}
    except KeyError as missing:
        raise ContentFault(f"the label file {missing} must be named in config.pbtxt") from None


def _rerun(config: ModelConfig) -> Rerun:
    if config.HasField("sequence_batching") or config.model_transaction_policy.decoupled:
        return "never"
    usual = "vetting" if config.backend == "python" else "always"
    return cast(Rerun, parameter(config, RERUN_PARAMETER) or usual)


def _schedule(config: ModelConfig) -> Schedule:
    rows = max(config.max_batch_size, 1)
    alone = Schedule(
        has_rows=config.max_batch_size > 0,
        ragged=tuple(tensor.name for tensor in config.input if tensor.allow_ragged_batch),
    )
    if config.HasField("sequence_batching"):
        sequences = config.sequence_batching
        strategy = sequences.oldest if sequences.HasField("oldest") else sequences.direct
        slots = max(sequences.oldest.max_candidate_sequences, 0) or rows
        return replace(
            alone,
            max_rows=rows,
            delay=strategy.max_queue_delay_microseconds / _MICROSECONDS,
            preferred_rows=tuple(sequences.oldest.preferred_batch_size),
            sequences=SequencePolicy(
                slots,
                sequences.max_sequence_idle_microseconds / _MICROSECONDS,
                iterative=sequences.iterative_sequence,
            ),
        )
    if not config.HasField("dynamic_batching"):
        return alone
    batching = config.dynamic_batching
    return replace(
        alone,
        max_rows=rows,
        delay=batching.max_queue_delay_microseconds / _MICROSECONDS,
        preferred_rows=tuple(batching.preferred_batch_size),
        levels=batching.priority_levels,
        default_level=batching.default_priority_level if batching.priority_levels else 0,
        policy=_queue_policy(batching.default_queue_policy),
        policies={level: _queue_policy(own) for level, own in sorted(batching.priority_queue_policy.items())},
    )


def _queue_policy(policy: Any) -> QueuePolicy:
    return QueuePolicy(
        policy.max_queue_size,
        policy.default_timeout_microseconds / _MICROSECONDS,
        "delay" if policy.timeout_action == model_config_pb2.ModelQueuePolicy.DELAY else "reject",
        policy.allow_timeout_override,
    )
