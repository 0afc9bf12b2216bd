"""How the operator wants a model run, and how vetting decided to run it."""

from typing import Literal

from msgspec import Struct

EngineName = Literal["paddle", "openvino", "onnxruntime", "torch"]
Precision = Literal["fp32", "fp16", "bf16", "int8"]


class EngineOptions(Struct, frozen=True):
    """The operator's wishes for one worker."""

    gpu: int | None = None  # an index among the visible devices; None is the CPU
    engine: EngineName | None = None  # None lets vetting choose
    precision: Precision = "fp32"  # "fp32" is the framework's own default: on a GPU, TF32 convolutions
    lanes: int = 1  # the most threads that run the model at once, each with its own runner
    math_threads: int = 1  # CPU threads within one run
    max_batch_rows: int = 32
    memory_optim: bool = True
    gpu_memory_mb: int = 50
    gpu_multi_stream: bool = False
    use_trt: bool = False
    trt_calibration: bool = False
    trt_min_subgraph_size: int = 3
    trt_workspace_bytes: int = 1 << 25
    trt_static: bool = False


class Setup(Struct, frozen=True):
    """One way to run a model: an engine, and the optional steps of that engine that are switched on."""

    engine: EngineName
    precision: Precision = "fp32"
    steps: tuple[str, ...] = ()

    def __str__(self) -> str:
        lowered = () if self.precision == "fp32" else (self.precision,)
        return "+".join((self.engine, *lowered, *self.steps))
