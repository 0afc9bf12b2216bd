"""The flags of Paddle Serving's `serve`, and ours beside them."""

import argparse
from typing import Any, get_args

from serving.core.admission import add_admission_flags
from serving.core.arguments import Refuse, add_transport_flag, between
from serving.core.config import Limits
from serving.core.fleet import SwapMode
from serving.core.observation import add_observation_flags
from serving.core.options import EngineName, Precision
from serving.core.policy import add_policy_flags
from serving.core.security import add_security_flags

# Accepted, with nothing left to do. The value is how many arguments each takes.
IDLE_FLAGS: dict[str, int] = {
    "--device": 1,
    "--ir_optim": 0,
    "--use_mkl": 0,
    "--encryption_rpc_port": 1,
    "--product_name": 1,
    "--container_id": 1,
}

_OWN_FLAGS = (
    *("--name", "--host", "--grpc_port", "--gateways", "--busy_poll_ms", "--engine", "--swap"),
    *("--max_queue", "--request_timeout", "--run_timeout", "--load_timeout"),
    *("--max_drift", "--probation", "--canary", "--keep_versions", "--grpc_transport"),
    *("--tls_cert", "--tls_key", "--tls_client_ca", "--token_file", "--admin_token_file"),
    *("--max_connections", "--stop_delay", "--metrics_host", "--metrics_port"),
)

_VENDOR = "hotserve runs on CPUs and NVIDIA GPUs only"
_SHARDED = "hotserve does not serve a model that is sharded over several servers"
REFUSED_FLAGS = {
    **dict.fromkeys(("--use_lite", "--use_xpu", "--use_ascend_cl"), _VENDOR),
    "--use_encryption_model": "hotserve does not serve encrypted models; decrypt the model first",
    **dict.fromkeys(
        ("--use_dist_model", "--dist_master_serving", "--dist_carrier_id", "--dist_cfg_file"), _SHARDED
    ),
    **dict.fromkeys(("--dist_endpoints", "--dist_nranks", "--dist_subgraph_index"), _SHARDED),
    "--dist_worker_serving_endpoints": _SHARDED,
}


class _Parser(argparse.ArgumentParser):
    """A prefix that was unique among Paddle Serving's flags keeps its meaning beside ours."""

    def _get_option_tuples(self, option_string: str) -> list[Any]:
        matches = super()._get_option_tuples(option_string)
        return [match for match in matches if match[1] not in _OWN_FLAGS] or matches


def build_parser(program: str) -> argparse.ArgumentParser:
    parser = _Parser(
        program,
        description="Serves a model over gRPC and HTTP, and swaps it when fluid_time_file is touched.",
    )
    port, count, size, seconds = (
        between(int, 1, 65535),
        between(int, 1),
        between(int, 0),
        between(float, 0.1),
    )
    limits = Limits()

    def flag(name: str, text: str, **settings: object) -> None:
        shown = " (default: %(default)s)" if settings.get("default") is not None else ""
        group.add_argument(name, help=text + shown, **settings)  # type: ignore[arg-type]

    parser.add_argument("command", nargs="?", default="start", choices=["start", "stop", "kill", "check"])

    group = parser.add_argument_group("what and where")
    flag("--model", "the model's folder; several form a chain", nargs="+", metavar="DIR")
    flag("--name", "the model's name (default: the folder's)")
    flag("--host", "the address to listen on", default="0.0.0.0")
    flag("--port", "for gRPC and HTTP alike (default: 9393)", type=port)
    flag("--grpc_port", "a second port, on which gRPC skips the relay", type=port)
    flag("--workdir", "keep the server's state in WORKDIR_<port>")
    flag("--gateways", "processes that speak to clients (default: by the cores)", type=between(int, 1, 64))
    flag(
        "--busy_poll_ms",
        "stay awake this long after a request (default: 2 with a GPU and 8 cores)",
        type=between(float, 0, 100),
    )

    group = parser.add_argument_group("running the model")
    flag("--gpu_ids", "a worker for each id, as in 0,1; -1 is the CPU", nargs="+", metavar="IDS")
    flag("--thread", "the most requests that run at once on the CPU", type=between(int, 1, 1024), default=4)
    flag("--runtime_thread_num", "if above 0, exactly this many", type=between(int, 0, 1024), nargs="+")
    flag("--cpu_math_thread_num", "threads within one run", type=count, default=1)
    flag(
        "--batch_infer_size",
        "the most rows in a batch; 1 turns batching off",
        type=count,
        nargs="+",
        default=[32],
    )
    flag(
        "--engine",
        "use this one instead of the fastest",
        choices=["auto", *get_args(EngineName)],
        default="auto",
    )
    flag(
        "--precision",
        "anything below fp32 changes the answers",
        type=str.lower,
        choices=get_args(Precision),
        default="fp32",
    )
    flag(
        "--swap",
        "rolling unloads first, one device at a time",
        choices=get_args(SwapMode),
        default="together",
    )
    flag("--op", "only the standard stages are known", nargs="+")
    flag("--mem_optim_off", "turn Paddle's memory reuse off", action="store_true")
    flag("--request_cache_size", "bytes of answers kept for repeated requests", type=size, default=0)

    add_policy_flags(parser, "_")
    add_transport_flag(parser, "_")
    add_observation_flags(parser, "_")
    add_security_flags(parser, "_")

    group = parser.add_argument_group("Paddle on a GPU")
    flag("--gpu_multi_stream", "a CUDA stream for each lane", action="store_true")
    flag("--gpu_memory_mb", "the first size of the memory pool", type=size, default=50)
    flag("--use_trt", "use TensorRT", action="store_true")
    flag("--use_calib", "calibrate TensorRT's int8", action="store_true")
    flag("--min_subgraph_size", "the smallest TensorRT subgraph", type=size, nargs="+", default=[3])
    flag("--trt_workspace_size", "TensorRT's workspace, in bytes", type=count, default=1 << 25)
    flag("--trt_use_static", "keep TensorRT's engines on disk", action="store_true")

    group = parser.add_argument_group("limits and metrics")
    flag("--max_body_size", "bytes in a request; at least 64 MiB", type=size, default=limits.max_body_bytes)
    flag("--max_queue", "unanswered requests in each gateway", type=count, default=limits.max_queue)
    flag("--request_timeout", "seconds for a request", type=seconds, default=limits.request_timeout)
    flag(
        "--run_timeout",
        "seconds for one run, before its worker is replaced",
        type=seconds,
        default=limits.run_timeout,
    )
    flag("--load_timeout", "seconds to load and vet a version", type=seconds, default=limits.load_timeout)
    add_admission_flags(group, "_")
    flag("--enable_prometheus", "serve /metrics on 127.0.0.1", action="store_true")
    flag("--prometheus_port", "its port", type=port, default=19393)

    for name, arguments in IDLE_FLAGS.items():
        parser.add_argument(name, action="store" if arguments else "store_true", help=argparse.SUPPRESS)
    for name, reason in REFUSED_FLAGS.items():
        parser.add_argument(name, action=Refuse, nargs="*", const=reason, help=argparse.SUPPRESS)
    return parser
