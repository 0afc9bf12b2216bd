"""From TorchServe's flags and properties to a server's config."""

import argparse
import importlib.util
import os
import re
import tempfile
from urllib.parse import urlsplit

import msgspec

from serving.core.config import Limits, Listener, ServerConfig
from serving.core.extras import advice
from serving.core.observation import read_observation
from serving.core.policy import read_policy
from serving.core.security import Security, read_security
from serving.dialects.torchserve.access import settle_keys, tls_for
from serving.dialects.torchserve.flags import add_flags
from serving.dialects.torchserve.messages import Register
from serving.dialects.torchserve.model_config import ModelConfig
from serving.dialects.torchserve.properties import Properties, read_properties
from serving.machine import absolute, default_busy_poll_ms, default_gateways, state_folder, visible_gpus

DEFAULT_PORT = 8080

_MIN_PENDING_BYTES = 512 << 20

Listed = dict[str, dict[str, ModelConfig]]  # by name, then version


class _Snapshot(msgspec.Struct):
    models: Listed = {}


class Settings(msgspec.Struct):
    properties: Properties
    at_start: list[Register]
    listed: Listed
    restores: bool
    key_file: str
    ignored: list[str]  # flags and keys


def read_settings(config: ServerConfig) -> Settings:
    return msgspec.msgpack.decode(config.settings, type=Settings)


def build_parser(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(program, description="Serves TorchServe's archives, with its APIs.")
    add_flags(parser)
    parser.set_defaults(locate=_locate)
    return parser


def _locate(flags: argparse.Namespace) -> tuple[int | None, str]:
    """For `--stop`: the server's port if the flags tell it, and its home."""
    if flags.port is None and flags.ts_config:
        return _http_listener("inference", read_properties(flags)[0].inference_address).port, _home()
    return flags.port, _home()


def _home() -> str:
    """As with TorchServe's pid file, `--stop` finds the server from any folder."""
    return f"torchserve:{os.getuid()}:{tempfile.gettempdir()}"


def server_config(flags: argparse.Namespace) -> ServerConfig:
    """Raises `ValueError`, with a message for the user."""
    if importlib.util.find_spec("ts") is None:
        raise ValueError(f"handlers need TorchServe's Python package; {advice('torchserve')}")
    if flags.port is not None:
        raise ValueError("--port is for --stop; set inference_address in config.properties")
    properties, ignored = read_properties(flags)
    _check(properties)
    security = read_security(flags)
    settle_keys(properties, security)
    listeners = _listeners(properties, security)
    properties.keystore_pass = ""  # only gateways need it
    properties.model_store = str(absolute(properties.model_store))
    properties.workflow_store = str(absolute(properties.workflow_store or properties.model_store))
    properties.metrics_config = properties.metrics_config and str(absolute(properties.metrics_config))
    ignored += ["--log-config"] * bool(flags.log_config) + ["--cpp-log-config"] * bool(flags.cpp_log_config)
    ignored += ["metrics_mode"] * (properties.metrics_mode != "prometheus")
    ignored += ["model_metrics_auto_detect"] * (not properties.model_metrics_auto_detect)
    try:
        listed = msgspec.json.decode(properties.models, type=Listed, strict=False)
        snapshot = msgspec.json.decode(properties.model_snapshot, type=_Snapshot, strict=False).models
    except msgspec.DecodeError as error:
        raise ValueError(f"the property models or model_snapshot is wrong: {error}") from None
    at_start = [_named_model(entry.strip()) for entry in properties.load_models.split(",") if entry.strip()]
    at_start += [Register(each.mar_name, name) for name in snapshot for each in snapshot[name].values()]
    settings = Settings(
        properties, at_start, snapshot | listed, not flags.ncs, str(absolute("key_file.json")), ignored
    )
    gpus = visible_gpus()[: properties.number_of_gpu]
    return ServerConfig(
        dialect="torchserve",
        settings=msgspec.msgpack.encode(settings),
        port=listeners[0].port,
        listeners=listeners,
        state_folder=str(state_folder(listeners[0].port)),
        home=_home(),
        gateways=flags.gateways or default_gateways(bool(gpus)),
        gpus=gpus,
        busy_poll_seconds=default_busy_poll_ms(bool(gpus)) / 1000,
        stop_delay=flags.stop_delay,
        limits=Limits(
            max_body_bytes=properties.max_request_size,
            min_pending_bytes=_MIN_PENDING_BYTES,
            max_queue=flags.max_queue,
            max_connections=flags.max_connections,
            request_timeout=flags.request_timeout or 5 * (properties.default_response_timeout or 120),
        ),
        policy=read_policy(flags),
        grpc_transport=flags.grpc_transport,
        observation=read_observation(flags),
        security=security,
    )


def allowed_patterns(properties: Properties) -> list[re.Pattern[str]]:
    return [re.compile(each.strip(), re.I) for each in properties.allowed_urls.split(",") if each.strip()]


def _check(properties: Properties) -> None:
    if not properties.model_store:
        raise ValueError("--model-store is required, or model_store in the properties file")
    for kind, store in {"model": properties.model_store, "workflow": properties.workflow_store}.items():
        if store and not absolute(store).is_dir():
            raise ValueError(f"--{kind}-store {store} is not a folder")
    if properties.metrics_config and not absolute(properties.metrics_config).is_file():
        raise ValueError(f"metrics_config {properties.metrics_config} is not a file")
    if properties.plugins_path:
        raise ValueError("plugins_path is not supported: plugins are Java")
    try:
        allowed_patterns(properties)
        re.compile(properties.blacklist_env_vars)
    except re.error as error:
        raise ValueError(f"{error.pattern!r} is not a regular expression: {error}") from None


def _named_model(entry: str) -> Register:
    found = re.fullmatch(r"(?:([^=/:]+)=)?(.*)", entry, re.DOTALL)
    assert found
    return Register(found[2], found[1] or "")


def _listeners(properties: Properties, security: Security) -> tuple[Listener, ...]:
    """The inference port first."""

    def http(role: str) -> Listener:
        listener = _http_listener(role, address := getattr(properties, f"{role}_address"))
        if urlsplit(address).scheme == "http":
            return listener
        return msgspec.structs.replace(listener, tls=tls_for(f"{role}_address", properties, security))

    inference, management = http("inference"), http("management")
    listeners = [inference, management]
    if (inference.host, inference.port) == (management.host, management.port):
        if inference.tls != management.tls:
            raise ValueError("inference_address and management_address share a port, so both need https")
        listeners = [msgspec.structs.replace(inference, role="inference+management")]
    if properties.enable_metrics_api:
        listeners.append(http("metrics"))
    grpc_tls = tls_for("enable_grpc_ssl", properties, security) if properties.enable_grpc_ssl else None
    for role in ("grpc_inference", "grpc_management"):
        host, port = getattr(properties, f"{role}_address"), getattr(properties, f"{role}_port")
        listeners.append(Listener(role, host, port, ("torchserve",), grpc_only=True, tls=grpc_tls))
    ports = [listener.port for listener in listeners]
    if len(set(ports)) < len(ports) or not all(0 < port < 65536 for port in ports):
        raise ValueError(f"the ports must differ, and run from 1 to 65535; they are {ports}")
    return tuple(listeners)


def _http_listener(role: str, address: str) -> Listener:
    parts = urlsplit(address)
    usual_port = {"http": 80, "https": 443}.get(parts.scheme)
    if not usual_port or not parts.hostname:
        raise ValueError(f"{role}_address {address} must have the form http://HOST:PORT, or https://")
    return Listener(role, parts.hostname, parts.port or usual_port, ("torchserve",))
