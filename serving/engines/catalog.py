"""Which engine runs what. Safe to import anywhere: a framework is imported only by `open_engine`."""

import importlib
from typing import cast

from serving.core.errors import EnvironmentFault
from serving.core.extras import advice
from serving.core.options import EngineName, EngineOptions, Setup
from serving.core.spec import Format
from serving.engines.base import EngineModule

REFERENCE_ENGINES: dict[Format, EngineName] = {
    "paddle": "paddle",
    "paddle_pir": "paddle",
    "onnx": "onnxruntime",
    "torchscript": "torch",
    "torch_export": "torch",
    "openvino_ir": "openvino",
    "tf_graphdef": "openvino",
    "tf_savedmodel": "openvino",
}
OPENVINO_FORMATS = ("paddle", "onnx")
# The layout is judged last: until the launches are captured, they hide what it gains.
TORCH_GPU_STEPS = ("fused", "cuda_graphs", "channels_last")


def engine_module(name: EngineName) -> str:
    return f"serving.engines.{name}"


def open_engine(name: EngineName) -> EngineModule:
    try:
        return cast(EngineModule, importlib.import_module(engine_module(name)))
    except (ImportError, OSError) as error:
        extra = "torch" if name == "torch" else "cpu"
        raise EnvironmentFault(f"the {name} engine cannot be imported ({error}); {advice(extra)}") from error


def engines_for(model_format: Format, options: EngineOptions) -> tuple[EngineName, ...]:
    """The engines that may serve this model, its reference engine first."""
    if model_format == "code":
        return ()
    reference = REFERENCE_ENGINES[model_format]
    usable: tuple[EngineName, ...] = (reference,)
    if options.gpu is None and model_format in OPENVINO_FORMATS:
        usable += ("openvino",)
    if options.engine is not None and options.engine not in usable:
        device = "the CPU" if options.gpu is None else "a GPU"
        raise EnvironmentFault(
            f"--engine {options.engine} cannot run a model in {model_format} format on {device}; "
            f"use {' or '.join(usable)}"
        )
    return (reference,) if options.engine == reference else usable


def optional_steps(setup: Setup, options: EngineOptions) -> tuple[str, ...]:
    """The steps that may speed this engine up, in the order in which vetting tries them."""
    return TORCH_GPU_STEPS if setup.engine == "torch" and options.gpu is not None else ()
