"""From `instance_group` to workers. Hosted code gets a process for each instance. A tensor engine gets one
for each device, whose lanes share the weights."""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace
from tritonclient.grpc import model_config_pb2

from serving.core.errors import ContentFault
from serving.core.fleet import Slots
from serving.core.options import EngineOptions
from serving.core.spec import ModelFiles
from serving.dialects.triton.config import ModelConfig, Options, config_of, options_of
from serving.dialects.triton.validation import parameter
from serving.machine import usable_cores

Group = model_config_pb2.ModelInstanceGroup

OPENVINO_BACKENDS = ("openvino", "tensorflow")
THREAD_PARAMETERS = {
    "onnxruntime": "intra_op_thread_count",
    "openvino": "INFERENCE_NUM_THREADS",
    "paddle": "cpu_math_library_num_threads",
    "pytorch": "INTRA_OP_THREAD_COUNT",
    "tensorflow": "TF_NUM_INTRA_THREADS",
}
_TWO_ON_A_CPU = ("onnxruntime", "tensorflow")
_GPU_LANES = 2  # one copies while the other computes
_MAX_INSTANCES = 256


class Instance(NamedTuple):
    name: str
    kind: str  # "CPU", "GPU" or "MODEL"
    gpu: int | None


def complete_groups(config: ModelConfig, options: Options) -> None:
    """Gives every group its name, kind, count and cards."""
    if not config.instance_group:
        config.instance_group.add(name=config.name)
    for index, group in enumerate(config.instance_group):
        group.name = group.name or f"{config.name}_{index}"
        if group.gpus and group.kind in (Group.KIND_CPU, Group.KIND_MODEL):
            raise ContentFault(
                f"instance group {group.name} lists gpus, but is {Group.Kind.Name(group.kind)}"
            )
        has_cards = bool(options.gpus) and set(group.gpus) <= set(options.gpus)
        if options.cpu_only or config.backend in OPENVINO_BACKENDS:
            group.kind = Group.KIND_MODEL if group.kind == Group.KIND_MODEL else Group.KIND_CPU
        elif group.kind == Group.KIND_AUTO:
            group.kind = Group.KIND_GPU if has_cards else Group.KIND_CPU
        if group.kind != Group.KIND_GPU:
            del group.gpus[:]
        elif not has_cards:
            found = f"the GPUs are {list(options.gpus)}" if options.gpus else "no GPUs are available"
            raise ContentFault(
                f"instance group {group.name} has kind KIND_GPU, but {found}; --device cpu runs it on the CPU"
            )
        elif not group.gpus:
            group.gpus.extend(options.gpus)
        if group.count < 1:
            group.count = 2 if group.kind == Group.KIND_CPU and config.backend in _TWO_ON_A_CPU else 1
    if sum(group.count * max(len(group.gpus), 1) for group in config.instance_group) > _MAX_INSTANCES:
        raise ContentFault(f"instance_group asks for more than {_MAX_INSTANCES} instances")


def instances_of(files: ModelFiles) -> list[Instance]:
    """For hosted code, by slot."""
    config = config_of(files)
    complete_groups(config, options_of(files))
    return [
        Instance(f"{group.name}_{number}", Group.Kind.Name(group.kind).removeprefix("KIND_"), gpu)
        for group in config.instance_group
        if not group.passive
        for number in range(group.count)
        for gpu in group.gpus or [None]
    ]


def slots_of(files: ModelFiles) -> Slots:
    config, gpus = config_of(files), [instance.gpu for instance in instances_of(files)]
    if not gpus:
        raise ContentFault("every instance group is passive, so nothing would answer")
    common = EngineOptions(
        engine="openvino" if config.backend in OPENVINO_BACKENDS else None,
        math_threads=_math_threads(config, len(gpus)),
        max_batch_rows=_max_rows(config, options_of(files)),
    )
    if files.hosted:
        return tuple(replace(common, gpu=gpu) for gpu in gpus)
    return tuple(
        replace(common, gpu=gpu, lanes=count if gpu is None else max(count, _GPU_LANES))
        for gpu, count in Counter(gpus).items()
    )


def _math_threads(config: ModelConfig, instances: int) -> int:
    key = THREAD_PARAMETERS.get(config.backend, "")
    text = parameter(config, key).strip() or "0"
    if not (text.isascii() and text.isdigit() and len(text) <= 4):
        raise ContentFault(f"the parameter {key} must be a number of threads, not {text!r}")
    return int(text) or max(1, usable_cores() // instances)


def _max_rows(config: ModelConfig, options: Options) -> int:
    """As auto-complete will leave it, for a model that can batch."""
    if options.auto_complete and not (config.input and config.output):
        return max(1, config.max_batch_size or options.default_max_batch_size)
    return max(1, config.max_batch_size) if config.HasField("dynamic_batching") else 1
