"""ONNX Runtime: the reference engine of ONNX models, on a CPU or a GPU."""

import mmap
from pathlib import Path
from typing import Any

import numpy as np

from serving.core.errors import ContentFault, EnvironmentFault
from serving.core.extras import advice
from serving.core.options import EngineOptions, Precision, Setup
from serving.core.spec import DYNAMIC, ModelFiles, ModelSpec, TensorSpec
from serving.engines.base import Runner, TensorEngine
from serving.engines.failures import load_failure, summary
from serving.engines.hazards import ONNX_OPS, first_hazard
from serving.engines.onnxruntime_import import LOG_FATAL_ONLY, ort
from serving.engines.onnxruntime_runner import BoundRunner, PlainRunner

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}
DTYPES = {
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "object"),
}

Providers = dict[str, dict[str, Any]]


def claim_device(options: EngineOptions, shared_memory: memoryview) -> None:
    if options.gpu is None:
        return
    _require_provider(CUDA)
    try:
        ort.preload_dlls()  # finds CUDA and cuDNN in NVIDIA's wheels, which are on no library path
        ort.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32), "cuda", options.gpu)  # makes the context
    except Exception as error:
        raise EnvironmentFault(f"ONNX Runtime cannot use GPU {options.gpu}: {summary(error)}") from error


def load(folder: Path, files: ModelFiles, setup: Setup, options: EngineOptions) -> TensorEngine:
    providers = choose_providers(setup.precision, options)
    for name in providers:
        _require_provider(name)
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = options.math_threads  # at 1, a run stays on its caller's thread
    settings.enable_mem_reuse = options.memory_optim
    settings.log_severity_level = LOG_FATAL_ONLY
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # other lanes need the cores
    try:
        session = ort.InferenceSession(
            folder / files.graph, settings, list(providers.items()), enable_fallback=0
        )
    except Exception as error:
        raise load_failure(error, "ONNX Runtime", folder, files.graph) from error
    # A provider whose libraries do not load is dropped with only a log line.
    if dropped := [name for name in providers if name not in session.get_providers()]:
        raise EnvironmentFault(
            f"ONNX Runtime could not start its {dropped[0]} on GPU {options.gpu}: check that the CUDA, cuDNN "
            f"and TensorRT libraries are those that onnxruntime-gpu {ort.__version__} was built for"
        )
    return OnnxEngine(session, folder / files.graph, options.gpu)


def choose_providers(precision: Precision, options: EngineOptions) -> Providers:
    """Providers and their settings, best first."""
    if options.use_trt and options.gpu is None:
        raise EnvironmentFault("TensorRT needs a GPU; add --gpu_ids")
    if precision != "fp32" and not options.use_trt:
        raise EnvironmentFault(
            f"ONNX Runtime runs a model in the precision that it was saved in; for {precision}, "
            "convert the model, or use a GPU with --use_trt"
        )
    if options.gpu is None:
        return {CPU: {}}
    # The default search times every convolution algorithm for each new shape, while requests wait.
    cuda = {"device_id": options.gpu, "cudnn_conv_algo_search": "HEURISTIC"}
    if not options.use_trt:
        return {CUDA: cuda}
    tensorrt = {
        "device_id": options.gpu,
        "trt_max_workspace_size": options.trt_workspace_bytes,
        "trt_min_subgraph_size": options.trt_min_subgraph_size,
    }
    if precision != "fp32":
        tensorrt[f"trt_{precision}_enable"] = True
    return {TENSORRT: tensorrt, CUDA: cuda}


class OnnxEngine(TensorEngine):
    """One session serves every runner: its runs may overlap, and they share the weights."""

    def __init__(self, session: Any, graph: Path, gpu: int | None) -> None:
        self._session, self._gpu = session, gpu
        self.spec = ModelSpec(
            tuple(_tensor_spec(graph, each) for each in session.get_inputs()),
            tuple(_tensor_spec(graph, each) for each in session.get_outputs()),
        )
        self.batch_hazard = _find_hazard(graph)

    def new_runner(self) -> Runner:
        dtypes = {tensor.dtype for tensor in self.spec.inputs + self.spec.outputs}
        # Strings cannot be bound, and numpy arrays of bfloat16 cannot be passed any other way.
        if "object" in dtypes or (self._gpu is None and "bfloat16" not in dtypes):
            return PlainRunner(self._session, self.spec, self._gpu)
        return BoundRunner(self._session, self.spec, self._gpu)


def _require_provider(name: str) -> None:
    if name not in ort.get_available_providers():
        raise EnvironmentFault(
            f"a GPU was asked for, but this build of ONNX Runtime has no {name}; "
            f"uninstall onnxruntime, and {advice('gpu')}"
        )


def _tensor_spec(graph: Path, declared: Any) -> TensorSpec:
    element = declared.type.removeprefix("tensor(").removesuffix(")")
    dtype = NUMPY_NAMES.get(element, element)
    if dtype not in DTYPES:
        raise ContentFault(
            f"{graph.name}: {declared.name} is a {declared.type}, and only tensors of numbers "
            "or strings can be served (from scikit-learn, export with zipmap off)"
        )
    # ONNX Runtime shows a scalar and an unknown rank alike.
    shape = tuple(size if isinstance(size, int) and size >= 0 else DYNAMIC for size in declared.shape)
    return TensorSpec(declared.name, dtype, shape or None)


def _find_hazard(graph: Path) -> str | None:
    """A session does not list its ops, so this looks for their encoding as NodeProto.op_type."""
    with graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return first_hazard(op for op in ONNX_OPS if data.find(b"\x22%c%s" % (len(op), op.encode())) >= 0)
