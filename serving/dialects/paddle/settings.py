"""From Paddle Serving's flags to a server's config."""

import argparse
import re
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from serving.core.config import Limits, Listener, MetricNames, ServerConfig
from serving.core.fleet import Slots, SwapMode
from serving.core.observation import read_observation
from serving.core.options import EngineOptions
from serving.core.policy import read_policy
from serving.core.security import read_security
from serving.dialects.paddle.flags import build_parser as build_parser
from serving.machine import (
    absolute,
    default_busy_poll_ms,
    default_gateways,
    server_home,
    state_folder,
    usable_cores,
)

_T = TypeVar("_T")

DEFAULT_PORT = 9393
STAMP_NAME = "fluid_time_file"

_SPOKEN = ("paddle", "triton")
_MIN_BODY_BYTES = 64 << 20
GPU_LANES = 2  # one copies while the other computes
_STANDARD_STAGES = ("generalreader", "generalinfer", "generalresponse")
_OCR_FOLDER = "ocr_det_model"
METRIC_NAMES = MetricNames(
    counters={
        "succeeded": "pd_query_request_success_total",
        "failed": "pd_query_request_failure_total",
        "runs": "pd_inference_count_total",
        "request_us": "pd_query_request_duration_us_total",
        "run_us": "pd_inference_duration_us_total",
    },
    labels={"model": "general", "version": "0"},
)


class Folder(msgspec.Struct, frozen=True):
    name: str
    folder: str
    slots: Slots


class Settings(msgspec.Struct, frozen=True):
    name: str  # of the model, or of the chain
    models: tuple[Folder, ...]
    swap: SwapMode


def read_settings(config: ServerConfig) -> Settings:
    return msgspec.msgpack.decode(config.settings, type=Settings)


def server_config(flags: argparse.Namespace) -> ServerConfig:
    """Raises `ValueError`, with a message for the user."""
    if not flags.model:
        raise ValueError("--model is required")
    _check_stages(flags)
    models = _folders(flags)
    port = flags.port or DEFAULT_PORT
    if flags.grpc_port == port:
        raise ValueError("--grpc_port must differ from --port, which carries gRPC already")
    gpus = {slot.gpu for model in models for slot in model.slots} - {None}
    on_gpu = bool(gpus)
    if len(models) > 1 and (flags.canary or flags.swap == "rolling"):
        raise ValueError("a chain swaps as a whole, which rules out --canary and --swap rolling")
    if flags.use_trt and not on_gpu:
        raise ValueError("--use_trt needs --gpu_ids")
    if flags.canary and flags.swap == "rolling":
        raise ValueError("--canary runs two versions side by side, which --swap rolling rules out")
    listeners = [Listener("prediction", flags.host, port, _SPOKEN)]
    if flags.grpc_port is not None:
        listeners.append(Listener("prediction", flags.host, flags.grpc_port, _SPOKEN, grpc_only=True))
    name = models[0].name if len(models) == 1 else flags.name or "+".join(model.name for model in models)
    if len(models) > 1 and any(model.name == name for model in models):
        raise ValueError(f"--name {name} is the name of one of the chain's models")
    return ServerConfig(
        dialect="paddle",
        settings=msgspec.msgpack.encode(Settings(name, models, flags.swap)),
        port=port,
        listeners=tuple(listeners),
        state_folder=str(
            absolute(f"{flags.workdir.rstrip('/')}_{port}") if flags.workdir else state_folder(port)
        ),
        home=server_home(),
        gateways=flags.gateways or default_gateways(on_gpu),
        gpus=tuple(sorted(gpu for gpu in gpus if gpu is not None)),
        metrics_port=flags.prometheus_port if flags.enable_prometheus else None,
        metric_names=METRIC_NAMES,
        busy_poll_seconds=(default_busy_poll_ms(on_gpu) if flags.busy_poll_ms is None else flags.busy_poll_ms)
        / 1000,
        cache_bytes=flags.request_cache_size,
        stop_delay=flags.stop_delay,
        limits=Limits(
            max_body_bytes=max(flags.max_body_size, _MIN_BODY_BYTES),
            max_queue=flags.max_queue,
            max_connections=flags.max_connections,
            request_timeout=flags.request_timeout,
            run_timeout=flags.run_timeout,
            load_timeout=flags.load_timeout,
        ),
        policy=read_policy(flags),
        grpc_transport=flags.grpc_transport,
        observation=read_observation(flags),
        security=read_security(flags),
    )


def _check_stages(flags: argparse.Namespace) -> None:
    stages = [op.removesuffix(":0").replace("_", "").lower().removesuffix("op") for op in flags.op or ()]
    is_ocr = len(flags.model) == 2 and flags.model[0].rstrip("/") == _OCR_FOLDER
    if "generaldetection" in stages or (is_ocr and not stages):
        raise ValueError(
            f"the step that crops what {flags.model[0]} finds is not supported: it is C++ that was compiled "
            "into Paddle Serving. examples/ocr does the same as a pipeline"
        )
    for op, stage in zip(flags.op or (), stages, strict=True):
        if stage not in _STANDARD_STAGES:
            raise ValueError(f"--op {op} is not supported: it is C++ that was compiled into Paddle Serving")
    if (count := stages.count("generalinfer")) not in (0, len(flags.model)):
        raise ValueError(f"--op has {count} GeneralInferOp stage(s), for {len(flags.model)} model(s)")


def _folders(flags: argparse.Namespace) -> tuple[Folder, ...]:
    paths = [absolute(path) for path in flags.model]
    if len(flags.gpu_ids or ()) not in (0, 1, len(paths)):
        raise ValueError(
            f"--gpu_ids takes one list for each model; write {','.join(flags.gpu_ids)} for several cards"
        )
    names = [flags.name or paths[0].name] if len(paths) == 1 else [path.name for path in paths]
    folders = []
    for index, (path, name) in enumerate(zip(paths, names, strict=True)):
        if path.is_file():
            raise ValueError(f"--model takes a folder, and {path} is a file")
        gpus = parse_gpu_ids(_nth(flags.gpu_ids or [""], index))
        slots = tuple(_engine_options(flags, gpu, index) for gpu in gpus)
        folders.append(Folder(name if names.count(name) == 1 else f"{name}_{index}", str(path), slots))
    return tuple(folders)


def _nth(values: Sequence[_T], index: int) -> _T:
    """A flag may have a value for each model of a chain. The last stands for the rest."""
    return values[min(index, len(values) - 1)]


def parse_gpu_ids(text: str) -> list[int | None]:
    text = text.replace(" ", "") or "-1"
    if re.fullmatch(r"-1(,-1)*", text):
        return [None] * text.count("-1")
    if not re.fullmatch(r"[0-9]+(,[0-9]+)*", text):
        raise ValueError(f"--gpu_ids {text} is neither -1 nor a list of cards such as 0,1")
    return [int(gpu) for gpu in text.split(",")]


def _engine_options(flags: argparse.Namespace, gpu: int | None, index: int) -> EngineOptions:
    cpu_lanes = min(flags.thread, max(1, usable_cores() // flags.cpu_math_thread_num))
    return EngineOptions(
        gpu=gpu,
        engine=None if flags.engine == "auto" else flags.engine,
        precision=flags.precision,
        lanes=_nth(flags.runtime_thread_num or [0], index) or (cpu_lanes if gpu is None else GPU_LANES),
        math_threads=flags.cpu_math_thread_num,
        max_batch_rows=_nth(flags.batch_infer_size, index),
        memory_optim=not flags.mem_optim_off,
        gpu_memory_mb=flags.gpu_memory_mb,
        gpu_multi_stream=flags.gpu_multi_stream,
        use_trt=flags.use_trt,
        trt_calibration=flags.use_calib,
        trt_min_subgraph_size=_nth(flags.min_subgraph_size, index),
        trt_workspace_bytes=flags.trt_workspace_size,
        trt_static=flags.trt_use_static,
    )
