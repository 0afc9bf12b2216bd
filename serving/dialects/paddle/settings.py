"""From Paddle Serving's flags to a server's config."""

import argparse
import re

import msgspec

from serving.core.config import Limits, Listener, MetricNames, ServerConfig
from serving.core.fleet import Slots, SwapMode
from serving.core.options import EngineOptions
from serving.core.policy import read_policy
from serving.dialects.paddle.flags import build_parser as build_parser
from serving.machine import (
    absolute,
    default_busy_poll_ms,
    default_gateways,
    server_home,
    state_folder,
    usable_cores,
)

DEFAULT_PORT = 9393
STAMP_NAME = "fluid_time_file"

_SPOKEN = ("paddle", "triton")
_MIN_BODY_BYTES = 64 << 20
_GPU_LANES = 2  # one copies while the other computes
_STANDARD_OPS = ("generalreaderop", "generalinferop", "generalresponseop")
_METRIC_NAMES = MetricNames(
    counters={
        "succeeded": "pd_query_request_success_total",
        "failed": "pd_query_request_failure_total",
        "runs": "pd_inference_count_total",
        "request_us": "pd_query_request_duration_us_total",
        "run_us": "pd_inference_duration_us_total",
    },
    labels={"model": "general", "version": "0"},
)


class Settings(msgspec.Struct, frozen=True):
    name: str
    folder: str
    slots: Slots
    swap: SwapMode


def read_settings(config: ServerConfig) -> Settings:
    return msgspec.msgpack.decode(config.settings, type=Settings)


def server_config(flags: argparse.Namespace) -> ServerConfig:
    """Raises `ValueError`, with a message for the user."""
    if not flags.model:
        raise ValueError("--model is required")
    if len(flags.model) > 1:
        raise ValueError("a chain of several --model folders is not supported")
    for op in flags.op or ():
        if op.removesuffix(":0").replace("_", "").lower().removesuffix("op") + "op" not in _STANDARD_OPS:
            raise ValueError(f"--op {op} is not supported: it is C++ that was compiled into Paddle Serving")
    folder = absolute(flags.model[0])
    if folder.is_file():
        raise ValueError(f"--model takes a folder, and {folder} is a file")
    port = flags.port or DEFAULT_PORT
    if flags.grpc_port == port:
        raise ValueError("--grpc_port must differ from --port, which carries gRPC already")
    gpus = _parse_gpu_ids(flags.gpu_ids)
    on_gpu = None not in gpus
    if flags.use_trt and not on_gpu:
        raise ValueError("--use_trt needs --gpu_ids")
    if flags.canary and flags.swap == "rolling":
        raise ValueError("--canary runs two versions side by side, which --swap rolling rules out")
    listeners = [Listener("prediction", flags.host, port, _SPOKEN)]
    if flags.grpc_port is not None:
        listeners.append(Listener("prediction", flags.host, flags.grpc_port, _SPOKEN, grpc_only=True))
    model = Settings(
        name=flags.name or folder.name,
        folder=str(folder),
        slots=tuple(_engine_options(flags, gpu) for gpu in gpus),
        swap=flags.swap,
    )
    return ServerConfig(
        dialect="paddle",
        settings=msgspec.msgpack.encode(model),
        port=port,
        listeners=tuple(listeners),
        state_folder=str(
            absolute(f"{flags.workdir.rstrip('/')}_{port}") if flags.workdir else state_folder(port)
        ),
        home=server_home(),
        gateways=flags.gateways or default_gateways(on_gpu),
        gpus=tuple(sorted({gpu for gpu in gpus if gpu is not None})),
        metrics_port=flags.prometheus_port if flags.enable_prometheus else None,
        metric_names=_METRIC_NAMES,
        busy_poll_seconds=(default_busy_poll_ms(on_gpu) if flags.busy_poll_ms is None else flags.busy_poll_ms)
        / 1000,
        cache_bytes=flags.request_cache_size,
        limits=Limits(
            max_body_bytes=max(flags.max_body_size, _MIN_BODY_BYTES),
            max_queue=flags.max_queue,
            request_timeout=flags.request_timeout,
            run_timeout=flags.run_timeout,
            load_timeout=flags.load_timeout,
        ),
        policy=read_policy(flags),
    )


def _parse_gpu_ids(lists: list[str] | None) -> list[int | None]:
    if lists is not None and len(lists) > 1:
        raise ValueError(
            f"--gpu_ids takes one list for each model; write {','.join(lists)} for several cards"
        )
    text = (lists or [""])[0].replace(" ", "") or "-1"
    if re.fullmatch(r"-1(,-1)*", text):
        return [None] * text.count("-1")
    if not re.fullmatch(r"[0-9]+(,[0-9]+)*", text):
        raise ValueError(f"--gpu_ids {text} is neither -1 nor a list of cards such as 0,1")
    return [int(gpu) for gpu in text.split(",")]


def _engine_options(flags: argparse.Namespace, gpu: int | None) -> EngineOptions:
    cpu_lanes = min(flags.thread, max(1, usable_cores() // flags.cpu_math_thread_num))
    return EngineOptions(
        gpu=gpu,
        engine=None if flags.engine == "auto" else flags.engine,
        precision=flags.precision,
        lanes=(flags.runtime_thread_num or [0])[0] or (cpu_lanes if gpu is None else _GPU_LANES),
        math_threads=flags.cpu_math_thread_num,
        max_batch_rows=flags.batch_infer_size[0],
        memory_optim=not flags.mem_optim_off,
        gpu_memory_mb=flags.gpu_memory_mb,
        gpu_multi_stream=flags.gpu_multi_stream,
        use_trt=flags.use_trt,
        trt_calibration=flags.use_calib,
        trt_min_subgraph_size=flags.min_subgraph_size[0],
        trt_workspace_bytes=flags.trt_workspace_size,
        trt_static=flags.trt_use_static,
    )
