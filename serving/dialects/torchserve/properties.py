"""config.properties, with the flags and variables that override it. Faults are `ValueError`s."""

import argparse
import os
import re
from pathlib import Path

import javaproperties
import msgspec
from msgspec import Struct


class Properties(Struct):
    """The keys that are honoured, with TorchServe's defaults."""

    inference_address: str = "http://127.0.0.1:8080"
    management_address: str = "http://127.0.0.1:8081"
    metrics_address: str = "http://127.0.0.1:8082"
    grpc_inference_address: str = "127.0.0.1"
    grpc_management_address: str = "127.0.0.1"
    grpc_inference_port: int = 7070
    grpc_management_port: int = 7071
    cors_allowed_origin: str = ""
    cors_allowed_methods: str = ""
    cors_allowed_headers: str = ""
    max_request_size: int = 6553500
    max_response_size: int = 6553500
    model_store: str = ""
    workflow_store: str = ""
    load_models: str = ""
    models: str = "{}"
    model_snapshot: str = "{}"
    default_workers_per_model: int = 0
    job_queue_size: int = 100
    default_response_timeout: int = 120
    default_startup_timeout: int = 120
    number_of_gpu: int | None = None
    default_service_handler: str = ""
    service_envelope: str = ""
    decode_input_request: bool = True
    limit_max_image_pixels: bool = True
    install_py_dep_per_model: bool = False
    blacklist_env_vars: str = ""
    ipex_enable: bool = False
    ts_header_key_sequence_id: str = "ts_request_sequence_id"
    ts_header_key_sequence_start: str = "ts_request_sequence_start"
    ts_header_key_sequence_end: str = "ts_request_sequence_end"
    disable_token_authorization: bool = False
    token_expiration_min: float = 60
    enable_model_api: bool = False
    allowed_urls: str = ""
    use_env_allowed_urls: bool = False
    enable_envvars_config: bool = False
    ts_open_inference_protocol: bool = False
    enable_metrics_api: bool = True
    metrics_mode: str = "prometheus"
    metrics_config: str = ""
    model_metrics_auto_detect: bool = True
    disable_system_metrics: bool = False
    enable_grpc_ssl: bool = False
    certificate_file: str = ""
    private_key_file: str = ""
    keystore: str = ""
    keystore_pass: str = ""
    keystore_type: str = "PKCS12"
    plugins_path: str = ""  # read only to be refused


def read_properties(flags: argparse.Namespace) -> tuple[Properties, list[str]]:
    """Also gives the keys that are set and not honoured."""
    known = Properties.__struct_fields__
    given = {key: _expand(key, value.strip()) for key, value in _read_file(flags.ts_config).items()}
    flagged = {
        "model_store": flags.model_store,
        "workflow_store": flags.workflow_store,
        "load_models": ",".join(flags.models or ()),
        "disable_token_authorization": flags.disable_token_auth and "true",
        "enable_model_api": flags.enable_model_api and "true",
    }
    given |= {key: value for key, value in flagged.items() if value}
    if given.get("enable_envvars_config", "").lower() == "true":
        takes_urls = given.get("use_env_allowed_urls", "").lower() == "true"
        for key in known:
            value = os.environ.get(f"TS_{key.removeprefix('ts_').upper()}")
            if value is not None and (takes_urls or key != "allowed_urls"):
                given[key] = value
    try:
        properties = msgspec.convert({k: v for k, v in given.items() if v}, Properties, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"a property is wrong: {error}") from None
    for key, value in msgspec.structs.asdict(properties).items():
        if isinstance(value, int | float) and not 0 <= value < 2**53:
            raise ValueError(f"the property {key}={value} is out of range")
    return properties, sorted(given.keys() - known)


def _read_file(flagged: str | None) -> dict[str, str]:
    named = os.environ.get("TS_CONFIG_FILE") or flagged
    path = Path(named or "config.properties")
    if not (named or path.exists()):
        return {}
    try:
        content = path.read_bytes()
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = content.decode("latin-1")  # Java's own encoding for these files
        return javaproperties.loads(text)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def _expand(key: str, value: str) -> str:
    def variable(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise ValueError(f"the property {key} needs the variable {found[1]}, which is not set")
        return os.environ[found[1]]

    return re.sub(r"\$\$(\w+)\$\$", variable, value)
