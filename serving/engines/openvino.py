"""OpenVINO: a faster CPU engine for Paddle and ONNX models, and the only one for its IR and TensorFlow."""

import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from serving.core.errors import ContentFault, EnvironmentFault
from serving.core.options import EngineOptions, Precision, Setup
from serving.core.spec import DYNAMIC, ModelFiles, ModelSpec, TensorSpec
from serving.engines.base import Runner, TensorEngine
from serving.engines.failures import load_failure
from serving.engines.hazards import first_hazard
from serving.engines.openvino_import import ov
from serving.engines.openvino_request import Request
from serving.engines.openvino_runner import OpenVinoRunner, Plan, Shapes

DTYPES = {
    **{"boolean": "bool", "f16": "float16", "bf16": "bfloat16", "f32": "float32"},
    **{"i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64", "u8": "uint8", "u16": "uint16"},
}
PRECISION_HINTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}


def claim_device(options: EngineOptions, shared_memory: memoryview) -> None:
    if options.gpu is not None:
        raise EnvironmentFault("the openvino engine runs only on the CPU")


def load(folder: Path, files: ModelFiles, setup: Setup, options: EngineOptions) -> TensorEngine:
    claim_device(options, memoryview(b""))
    core = ov.Core()
    hint = _precision_hint(core, setup.precision)
    try:
        return OpenVinoEngine(core, _read_model(core, folder, files), hint, options)
    except (RuntimeError, MemoryError) as error:
        raise load_failure(error, "OpenVINO", folder, files.graph) from error


class OpenVinoEngine(TensorEngine):
    def __init__(self, core: Any, model: Any, precision_hint: str, options: EngineOptions) -> None:
        self._core, self._model, self._precision_hint, self._options = core, model, precision_hint, options
        self.spec = ModelSpec(tuple(map(_tensor_spec, model.inputs)), tuple(map(_tensor_spec, model.outputs)))
        self.batch_hazard = first_hazard(op.get_type_name() for op in model.get_ops())
        wide = [tensor.name for tensor in self.spec.inputs if tensor.dtype == "int64"]
        if wide and options.engine != "openvino":  # no probe can show that later values will be small
            raise ContentFault(
                f"OpenVINO would cut the int64 input {wide[0]} to 32 bits; if its values fit, "
                "ask for it with --engine openvino"
            )
        self._plans: dict[Shapes, Plan] = {}
        self._compiler = ThreadPoolExecutor(options.lanes, "openvino-compile")
        self._unclaimed = [self._compiler.submit(self._compile, None)]  # goes to the first runner
        self._unclaimed[0].result()

    def new_runner(self) -> Runner:
        """Returns at once, so that several runners compile side by side. Its first run waits for that."""
        return OpenVinoRunner(self.spec, self._start_compiling, self._plans)

    def _start_compiling(self, shapes: Shapes | None) -> Future[Request]:
        if shapes is None:
            with suppress(IndexError):
                return self._unclaimed.pop()
        return self._compiler.submit(self._compile, shapes)

    def _compile(self, shapes: Shapes | None) -> Request:
        model = self._model.clone()
        if shapes is not None:
            model.reshape({index: ov.PartialShape(list(shape)) for index, shape in enumerate(shapes)})
        threads = self._options.math_threads
        settings = {
            "INFERENCE_PRECISION_HINT": self._precision_hint,  # left alone, it picks bfloat16 where it can
            "NUM_STREAMS": 1 if threads > 1 else 0,  # 0 runs on the caller's thread
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,  # every worker would pin to the same first cores
            # Its generated attention kernels are wrong for some shapes, which vetting may never see:
            # PP-OCR rec at a width of 64 is off by 0.9. The PP-OCR models are no slower without them.
            "SNIPPETS_MODE": "DISABLE",
        }
        if self._precision_hint == "f32":
            settings["EXECUTION_MODE_HINT"] = "ACCURACY"  # no quantising of activations on the fly
        return Request(self._core.compile_model(model, "CPU", settings), self.spec)


def _precision_hint(core: Any, precision: Precision) -> str:
    if precision == "int8":
        raise EnvironmentFault("OpenVINO cannot lower a model to int8; serve one that is already quantised")
    if precision.upper() not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        raise EnvironmentFault(
            f"OpenVINO cannot run {precision} on this CPU, which has no instructions for it"
        )
    return PRECISION_HINTS[precision]


def _read_model(core: Any, folder: Path, files: ModelFiles) -> Any:
    graph = folder / files.graph
    params = files.params and folder / files.params
    if files.format in ("tf_graphdef", "tf_savedmodel"):
        return _with_bare_names(core.read_model(graph))
    if files.format in ("onnx", "openvino_ir") or (
        graph.suffix == ".pdmodel" and params == graph.with_suffix(".pdiparams")
    ):
        return core.read_model(graph)
    if files.format != "paddle" or (not params and graph.suffix != ".pdmodel"):
        raise ContentFault("OpenVINO reads neither PIR models nor those with a file for each parameter")
    # It knows a Paddle model only by these suffixes, and has read both files when the call returns.
    with tempfile.TemporaryDirectory(prefix="hotserve-") as links:
        Path(links, "model.pdmodel").symlink_to(graph.absolute())
        if params:
            Path(links, "model.pdiparams").symlink_to(params.absolute())
        return core.read_model(Path(links, "model.pdmodel"))


def _with_bare_names(model: Any) -> Any:
    """TensorFlow's users call a node's first output by the node's name."""
    names = [(port, _tensor_spec(port).name) for port in (*model.inputs, *model.outputs)]
    for port, name in names:
        port.get_tensor().set_names({name.removesuffix(":0")})
    return model


def _tensor_spec(port: Any) -> TensorSpec:
    # A tensor gathers the names of the ops that were folded into it. Its node is named after the real one.
    node_name = port.get_node().get_friendly_name().removesuffix("/Result").removesuffix("/sink_port_0")
    name = node_name if node_name in port.get_names() else port.get_any_name()
    element = port.get_element_type().get_type_name()
    if element not in DTYPES:  # it would take float64, for one, and compute in float32
        raise ContentFault(f"OpenVINO cannot compute {name} exactly, since its type is {element}")
    shape = port.get_partial_shape()
    if shape.rank.is_dynamic:
        return TensorSpec(name, DTYPES[element])
    return TensorSpec(
        name, DTYPES[element], tuple(size.get_length() if size.is_static else DYNAMIC for size in shape)
    )
