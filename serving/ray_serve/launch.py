"""The command lines of a replica's monitor and server."""

import contextlib
import math
import socket
from pathlib import Path
from typing import NamedTuple

import javaproperties

from serving.ray_serve.settings import Settings

HOST = "127.0.0.1"  # only Ray's proxies face the network


class Ports(NamedTuple):
    http: int
    grpc: int
    management: int
    grpc_management: int


def free_ports() -> Ports:
    """If another program takes one first, the replica fails, and Ray starts the next."""
    with contextlib.ExitStack() as held:
        return Ports(
            *(held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in Ports._fields)
        )


def monitor_arguments(settings: Settings, models: Path) -> list[str]:
    flags = [f"--remote_path={settings.remote_path}", *settings.monitor_flags]
    return ["monitor", *flags, f"--local_path={models}", "--local_model_name="]


def server_arguments(settings: Settings, models: Path, ports: Ports) -> list[str]:
    """The user's flags come after our defaults, and before what a replica depends on."""
    own = settings.server_flags
    if settings.command == "triton":
        return [
            *("triton", f"--model-repository={models}", *own, "--allow-metrics=false"),
            *(f"--http-address={HOST}", f"--http-port={ports.http}"),
            *(f"--grpc-address={HOST}", f"--grpc-port={ports.grpc}"),
        ]
    if settings.command == "torchserve":
        # Each server would make up keys of its own, which no client of all replicas could know.
        fixed = "--start", "--foreground", "--ncs", "--disable-token-auth", f"--model-store={models}"
        return ["torchserve", "--models=all", *own, *fixed]
    cards = ",".join(map(str, range(math.ceil(settings.gpus)))) or "-1"  # within CUDA_VISIBLE_DEVICES
    return [
        *("serve", f"--model={models}", f"--thread={math.ceil(settings.cpus)}", f"--gpu_ids={cards}", *own),
        *(f"--host={HOST}", f"--port={ports.http}", f"--grpc_port={ports.grpc}"),
    ]


def server_variables(settings: Settings, folder: Path, ports: Ports) -> dict[str, str]:
    variables = {} if settings.gpus else {"CUDA_VISIBLE_DEVICES": ""}  # the cards are other replicas'
    if settings.command == "torchserve":
        variables["TS_CONFIG_FILE"] = str(_write_properties(folder, ports))
    return variables


def _write_properties(folder: Path, ports: Ports) -> Path:
    """TorchServe's ports have no flags. Users set its other properties by `TS_*` variables."""
    properties = {
        "inference_address": f"http://{HOST}:{ports.http}",
        "management_address": f"http://{HOST}:{ports.management}",
        "grpc_inference_port": str(ports.grpc),
        "grpc_management_port": str(ports.grpc_management),
        "enable_metrics_api": "false",
        "enable_envvars_config": "true",
    }
    path = folder / "config.properties"
    path.write_text(javaproperties.dumps(properties))
    return path
