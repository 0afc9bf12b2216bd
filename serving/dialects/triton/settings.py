"""From `tritonserver`'s flags to a server's config."""

import argparse
from pathlib import Path
from typing import Literal

import msgspec

from serving.core.config import Limits, Listener, ServerConfig
from serving.core.observation import read_observation
from serving.core.policy import read_policy
from serving.core.security import Security, read_security
from serving.core.tls import Tls, check_tls
from serving.dialects.triton.config import Options
from serving.dialects.triton.flags import DEFAULT_PORT as DEFAULT_PORT
from serving.dialects.triton.flags import build_parser as build_parser
from serving.dialects.triton.restrictions import GRPC_PREFIX, Restrictions, read_restrictions
from serving.machine import (
    absolute,
    default_busy_poll_ms,
    default_gateways,
    server_home,
    state_folder,
    visible_gpus,
)

_SPOKEN = ("triton", "paddle")
_EVERY_ADDRESS = "0.0.0.0"
_BATCH_KEY = "default-max-batch-size"


class Settings(msgspec.Struct, frozen=True):
    repositories: tuple[str, ...]
    options: Options
    server_id: str
    control_mode: Literal["none", "poll", "explicit"]
    poll_seconds: float  # 0 is never
    settle_seconds: float
    startup_models: tuple[str, ...]
    exit_on_error: bool
    strict_readiness: bool
    allow_client_shm: bool
    allow_client_code: bool
    http_header_pattern: str
    grpc_header_pattern: str
    http_restrictions: Restrictions
    grpc_restrictions: Restrictions
    log_verbose: int
    allow_cpu_metrics: bool
    allow_gpu_metrics: bool
    idle_flags: tuple[str, ...]


def read_settings(config: ServerConfig) -> Settings:
    return msgspec.msgpack.decode(config.settings, type=Settings)


def server_config(flags: argparse.Namespace) -> ServerConfig:
    """Raises `ValueError`, with a message for the user."""
    if flags.load_model and flags.model_control_mode != "explicit":
        raise ValueError("--load-model needs --model-control-mode=explicit")
    if "*" in flags.load_model and len(flags.load_model) > 1:
        raise ValueError("--load-model=* loads every model, so it must stand alone")
    gpus = () if flags.device == "cpu" else visible_gpus()
    cache_bytes = _cache_bytes(flags)
    batch_size, idle_keys = _backend_config(flags.backend_config)
    security = read_security(flags)
    grpc_tls = _grpc_tls(flags, security)
    idle_keys += _idle_certificates(flags)
    settings = Settings(
        repositories=_repositories(flags.model_repository),
        options=Options(
            auto_complete=not (flags.disable_auto_complete_config or flags.strict_model_config),
            server_cwd=str(Path.cwd()),
            log_verbose=flags.log_verbose,
            default_max_batch_size=batch_size,
            config_name=flags.model_config_name,
            gpus=gpus,
            cpu_only=flags.device == "cpu",
            has_cache=cache_bytes > 0,
        ),
        server_id=flags.id,
        control_mode=flags.model_control_mode,
        poll_seconds=flags.repository_poll_secs if flags.model_control_mode == "poll" else 0,
        settle_seconds=flags.repository_settle_secs,
        startup_models=tuple(flags.load_model),
        exit_on_error=flags.exit_on_error,
        strict_readiness=flags.strict_readiness,
        allow_client_shm=flags.allow_client_shm,
        allow_client_code=flags.allow_client_code,
        http_header_pattern=flags.http_header_forward_pattern,
        grpc_header_pattern=flags.grpc_header_forward_pattern,
        http_restrictions=read_restrictions("--http-restricted-api", flags.http_restricted_api),
        grpc_restrictions=read_restrictions(
            "--grpc-restricted-protocol", flags.grpc_restricted_protocol, GRPC_PREFIX
        ),
        log_verbose=flags.log_verbose,
        allow_cpu_metrics=flags.allow_cpu_metrics,
        allow_gpu_metrics=flags.allow_gpu_metrics,
        idle_flags=tuple(dict.fromkeys(flags.idle + idle_keys)),
    )
    busy_poll_ms = default_busy_poll_ms(bool(gpus)) if flags.busy_poll_ms is None else flags.busy_poll_ms
    return ServerConfig(
        dialect="triton",
        settings=msgspec.msgpack.encode(settings),
        port=flags.http_port if flags.allow_http else flags.grpc_port,
        listeners=_listeners(flags, grpc_tls),
        state_folder=str(state_folder(flags.http_port if flags.allow_http else flags.grpc_port)),
        home=server_home(),
        gateways=flags.gateways or default_gateways(bool(gpus)),
        gpus=gpus,
        cache_bytes=cache_bytes,
        busy_poll_seconds=busy_poll_ms / 1000,
        drain_seconds=flags.exit_timeout_secs,
        stop_delay=flags.stop_delay,
        limits=Limits(
            max_body_bytes=flags.http_max_input_size,
            max_queue=flags.max_queue,
            max_connections=flags.max_connections,
            request_timeout=flags.request_timeout,
            run_timeout=flags.run_timeout,
            load_timeout=flags.load_timeout,
        ),
        policy=read_policy(flags),
        grpc_transport=flags.grpc_transport,
        observation=read_observation(flags),
        security=security,
    )


def _repositories(paths: list[str]) -> tuple[str, ...]:
    if not paths:
        raise ValueError("--model-repository is required")
    for path in paths:
        if "://" in path:
            raise ValueError(f"{path} is remote; let `hotserve monitor` keep a local folder, and serve that")
        if not (path and absolute(path).is_dir()):
            raise ValueError(f"--model-repository takes a folder, and {path!r} is none")
    return tuple(dict.fromkeys(str(absolute(path)) for path in paths))


def _grpc_tls(flags: argparse.Namespace, security: Security) -> Tls | None:
    if not (flags.grpc_use_ssl or flags.grpc_use_ssl_mutual):
        return None
    if not (flags.grpc_server_cert and flags.grpc_server_key):
        raise ValueError("--grpc-use-ssl needs --grpc-server-cert and --grpc-server-key")
    if flags.grpc_use_ssl_mutual and not flags.grpc_root_cert:
        raise ValueError("--grpc-use-ssl-mutual needs --grpc-root-cert")
    usual_ca = security.tls.client_ca if security.tls else None
    client_ca = flags.grpc_root_cert if flags.grpc_use_ssl_mutual else usual_ca
    return check_tls(Tls(flags.grpc_server_cert, flags.grpc_server_key, client_ca))


def _idle_certificates(flags: argparse.Namespace) -> list[str]:
    """As in Triton, they turn nothing on by themselves."""
    is_on = flags.grpc_use_ssl or flags.grpc_use_ssl_mutual
    unused = {
        "--grpc-server-cert": flags.grpc_server_cert and not is_on,
        "--grpc-server-key": flags.grpc_server_key and not is_on,
        "--grpc-root-cert": flags.grpc_root_cert and not flags.grpc_use_ssl_mutual,
    }
    return [name for name, is_unused in unused.items() if is_unused]


def _listeners(flags: argparse.Namespace, grpc_tls: Tls | None) -> tuple[Listener, ...]:
    if not (flags.allow_http or flags.allow_grpc):
        raise ValueError("--allow-http and --allow-grpc are both false, so no client could call")
    http_address = flags.http_address or _EVERY_ADDRESS
    every = (
        Listener("http", http_address, flags.http_port, _SPOKEN),
        Listener("grpc", flags.grpc_address or _EVERY_ADDRESS, flags.grpc_port, _SPOKEN, True, grpc_tls),
        Listener("metrics", flags.metrics_address or http_address, flags.metrics_port, ("triton",)),
    )
    listeners = tuple(each for each in every if getattr(flags, f"allow_{each.role}"))
    if len({(each.host, each.port) for each in listeners}) < len(listeners):
        raise ValueError("--http-port, --grpc-port and --metrics-port must differ")
    return listeners


def _cache_bytes(flags: argparse.Namespace) -> int:
    size = flags.response_cache_byte_size or 0
    for entry in flags.cache_config:
        key, _, value = entry.partition("=")
        if key != "local,size" or not value.isdecimal():
            raise ValueError(f"--cache-config {key} is not supported: only local,size=BYTES is")
        size = int(value)
    return size


def _backend_config(entries: list[str]) -> tuple[int, list[str]]:
    """The default batch size, and the keys that nothing reads."""
    size, idle = Options().default_max_batch_size, []
    for entry in entries:
        key, _, value = entry.partition("=")
        if key.rpartition(",")[2] != _BATCH_KEY:
            idle.append(f"--backend-config={key}")
        elif value.isdecimal() and int(value) < 2**31:
            size = int(value)
        else:
            raise ValueError(f"--backend-config={entry}: the size must be a whole number")
    return size, idle
