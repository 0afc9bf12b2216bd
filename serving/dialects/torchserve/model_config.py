"""A model's settings: from its archive, the call that registered it, and the server's properties."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from serving.core.declaration import Rerun
from serving.dialects.torchserve.errors import invalid_model
from serving.dialects.torchserve.messages import Register
from serving.dialects.torchserve.properties import Properties

Count = Annotated[int, Meta(ge=0, lt=2**31)]


class ModelConfig(Struct, rename="camel", omit_defaults=True):
    """model-config.yaml, or an entry of the `models` property. 0 is unset."""

    min_workers: Count = 0
    max_workers: Count = 0
    batch_size: Count = 0
    max_batch_delay: Count | None = None
    response_timeout: Count = 0
    startup_timeout: Count = 0
    job_queue_size: Count = 0
    client_timeout_in_mills: Count = 0
    max_retry_timeout_in_sec: Count = 0
    device_type: str = ""
    device_ids: list[Count] = []
    use_job_ticket: bool = False
    use_venv: bool = False
    parallel_type: str = ""
    async_communication: bool = False
    continuous_batching: bool = False
    sequence_batching: bool = False
    sequence_max_idle_m_sec: Count = 0
    sequence_timeout_m_sec: Count = 0
    max_num_sequence: Count = 0
    max_sequence_job_queue_size: Count = 0
    rerun: Rerun | None = field(name="hotserve_rerun", default=None)
    default_version: bool = False
    mar_name: str = ""


class ManifestModel(Struct, rename="camel"):
    model_name: str = ""
    model_version: str = "1.0"
    handler: str = ""
    config_file: str = ""
    requirements_file: str = ""
    envelope: str = ""


class Manifest(Struct):
    model: ManifestModel = field(default_factory=ManifestModel)
    runtime: str = "python"


class HandlerOptions(Struct):
    """The server's properties that a worker needs."""

    decode_input_request: bool
    limit_max_image_pixels: bool
    max_response_size: int
    blacklist_env_vars: str
    ipex_enable: bool
    metrics_config: str
    ts_header_key_sequence_id: str
    ts_header_key_sequence_start: str
    ts_header_key_sequence_end: str


class ModelSettings(Struct):
    """Stored beside the archive's files, and so a part of the version."""

    format: Literal[1]
    name: str
    version: str
    runtime: str
    handler: str
    envelope: str
    config_file: str
    config: ModelConfig  # with every source merged in
    options: HandlerOptions
    notes: tuple[str, ...]
    traits: tuple[str, ...]  # of `layout.TRAITS`


def merge_config(
    archived: ModelConfig, listed: ModelConfig, call: Register, properties: Properties
) -> ModelConfig:
    """`listed` is the model's entry in the `models` property."""
    config = msgspec.convert(msgspec.to_builtins(listed) | msgspec.to_builtins(archived), ModelConfig)
    config.min_workers = archived.min_workers or (0 if call.initial_workers else listed.min_workers)
    config.batch_size = call.batch_size or config.batch_size or 1
    delays = (call.max_batch_delay, config.max_batch_delay, 100)
    config.max_batch_delay = next(delay for delay in delays if delay is not None)
    config.response_timeout = (
        config.response_timeout or call.response_timeout or properties.default_response_timeout
    )
    config.startup_timeout = (
        config.startup_timeout or call.startup_timeout or properties.default_startup_timeout
    )
    config.job_queue_size = config.job_queue_size or properties.job_queue_size
    config.rerun = call.hotserve_rerun or listed.rerun or config.rerun
    if config.parallel_type:
        raise invalid_model("parallelType is not supported: a worker is one process, without torchrun")
    if config.device_type.lower() not in ("", "cpu", "gpu"):
        raise invalid_model(f"deviceType is {config.device_type!r}, and must be cpu or gpu")
    if config.async_communication:
        raise invalid_model("asyncCommunication is not supported")
    return config


def unhonoured(config: ModelConfig, request_timeout: float) -> list[str]:
    ignored = {
        "useJobTicket": config.use_job_ticket,
        "maxRetryTimeoutInSec": config.max_retry_timeout_in_sec,
        "sequenceTimeoutMSec": config.sequence_timeout_m_sec,
        "maxSequenceJobQueueSize": config.max_sequence_job_queue_size,
    }
    notes = [f"{key} is not honoured" for key, value in ignored.items() if value]
    if config.response_timeout > request_timeout:
        notes.append(f"--request-timeout ends a request after {request_timeout:g} s, before responseTimeout")
    return notes
