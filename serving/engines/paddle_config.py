"""Turns the operator's options into a Paddle Inference config, or says why they cannot be honoured."""

import hashlib
import math
import os
from pathlib import Path
from typing import Any

from serving.core.errors import EnvironmentFault
from serving.core.extras import advice
from serving.core.options import EngineOptions, Precision
from serving.core.spec import ModelFiles
from serving.engines.paddle_graph import Graph
from serving.engines.paddle_import import core, inference, paddle

IS_PADDLE_2 = paddle.__version__.startswith("2.")
PRECISIONS = {"fp32": "Float32", "fp16": "Half", "bf16": "Bfloat16", "int8": "Int8"}
ONEDNN_MIN_WEIGHTS = 1 << 16
ONEDNN_SHAPES = 16  # oneDNN keeps kernels and buffers for each input shape, by default without limit


def require_gpu(gpu: int) -> None:
    """Left to itself, Paddle answers a GPU that it cannot use with a log line, and runs on the CPU."""
    if not paddle.is_compiled_with_cuda():
        raise EnvironmentFault(
            f"GPU {gpu} was asked for, but paddlepaddle {paddle.__version__} is a CPU build; "
            f"uninstall it, and {advice('gpu')}"
        )
    if gpu >= (count := core.get_cuda_device_count()):
        raise EnvironmentFault(
            f"GPU {gpu} was asked for, but Paddle sees {count} cards; "
            "check the driver and CUDA_VISIBLE_DEVICES"
        )


def make_config(
    folder: Path, files: ModelFiles, graph: Graph, precision: Precision, options: EngineOptions
) -> Any:
    if options.gpu is not None:
        require_gpu(options.gpu)
    if files.format == "paddle_pir" and IS_PADDLE_2:
        raise EnvironmentFault(
            f"{files.graph} is a PIR model, which needs Paddle 3; this is {paddle.__version__}"
        )
    config = inference.Config()
    config.disable_glog_info()
    if files.params is not None:
        config.set_model(str(folder / files.graph), str(folder / files.params))
    elif files.graph == "__model__":
        config.set_model(str(folder))
    elif graph.parameters:  # Paddle looks for separate files only beside a graph called __model__
        program = (folder / files.graph).read_bytes()
        joined = b"".join((folder / parameter.name).read_bytes() for parameter in graph.parameters)
        config.set_model_buffer(program, len(program), joined, len(joined))
    else:
        config.set_prog_file(str(folder / files.graph))
    config.set_cpu_math_library_num_threads(options.math_threads)
    if options.memory_optim and files.format != "paddle_pir":  # PIR plans its memory itself, and raises
        config.enable_memory_optim()
    if options.gpu is None:
        _use_cpu(config, graph, precision, options)
    elif options.use_trt:
        _use_tensorrt(config, files, precision, options)
        if options.trt_static or options.trt_calibration:
            config.set_optim_cache_dir(str(_tensorrt_cache(folder, files)))
    elif precision == "int8":
        raise EnvironmentFault("Paddle runs int8 on a GPU only through TensorRT; add --use_trt")
    else:
        config.enable_use_gpu(options.gpu_memory_mb, options.gpu, _precision_type(precision))
    return config


def _use_cpu(config: Any, graph: Graph, precision: Precision, options: EngineOptions) -> None:
    if options.use_trt:
        raise EnvironmentFault("TensorRT needs a GPU; add --gpu_ids")
    if precision in ("fp16", "int8"):
        raise EnvironmentFault(f"Paddle cannot lower a model to {precision} on a CPU; use fp32 or bf16")
    if precision == "bf16" and not core.supports_bfloat16():
        raise EnvironmentFault("Paddle cannot run bf16 on this CPU, which lacks AVX-512")
    config.disable_gpu()
    if precision == "bf16" or _gains_from_onednn(graph):
        config.enable_mkldnn()
        config.set_mkldnn_cache_capacity(ONEDNN_SHAPES)
    else:
        config.disable_mkldnn()
    if precision == "bf16":
        config.enable_mkldnn_bfloat16()
    if IS_PADDLE_2:
        # Paddle 2 compiled this pass for AVX-512: on any other CPU, loading a transformer ends in SIGILL.
        config.delete_pass("self_attention_fuse_pass")


def _gains_from_onednn(graph: Graph) -> bool:
    """Each oneDNN op has a fixed cost, which is most of the time that a small dense model takes."""
    weights = sum(math.prod(parameter.shape or ()) for parameter in graph.parameters)
    return weights >= ONEDNN_MIN_WEIGHTS or any("conv" in op_type for op_type in graph.op_types)


def _use_tensorrt(config: Any, files: ModelFiles, precision: Precision, options: EngineOptions) -> None:
    if files.format == "paddle_pir":
        raise EnvironmentFault("Paddle converts a PIR model to TensorRT when it is exported; drop --use_trt")
    if precision == "bf16":
        raise EnvironmentFault("Paddle's TensorRT engine has no bf16; use fp16, or drop --use_trt")
    if not any(inference.get_trt_compile_version()):
        raise EnvironmentFault(
            "this build of Paddle has no TensorRT; install one that has, or drop --use_trt"
        )
    config.enable_use_gpu(options.gpu_memory_mb, options.gpu)
    config.enable_tensorrt_engine(
        workspace_size=options.trt_workspace_bytes,
        max_batch_size=options.max_batch_rows,
        min_subgraph_size=options.trt_min_subgraph_size,
        precision_mode=_precision_type(precision),
        use_static=options.trt_static,
        use_calib_mode=options.trt_calibration,
    )
    # With no file of shape ranges, an engine is built on the first run, and again for a larger shape.
    config.enable_tuned_tensorrt_dynamic_shape("", True)


def _precision_type(precision: Precision) -> Any:
    return getattr(inference.PrecisionType, PRECISIONS[precision])


def _tensorrt_cache(folder: Path, files: ModelFiles) -> Path:
    """Paddle would write into the snapshot, and its own key ignores the weights that an engine holds."""
    digest = hashlib.sha256()
    for member in files.members:
        with (folder / member).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hotserve", "tensorrt")
    (cache / digest.hexdigest()).mkdir(parents=True, exist_ok=True)
    return cache / digest.hexdigest()
