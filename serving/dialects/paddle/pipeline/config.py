"""config.yml, with Paddle Serving's names and defaults."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from serving.core.config import Limits
from serving.core.options import EngineName, Precision
from serving.core.policy import ReleasePolicy

_S = TypeVar("_S", bound=Struct)
_T = TypeVar("_T", bound=Struct)
_Count = Annotated[int, Meta(ge=1)]
_Port = Annotated[int, Meta(ge=1, le=65535)]
_Seconds = Annotated[float, Meta(gt=0)]


class ModelConfig(Struct):
    model_config: str | None = None
    client_type: str = "local_predictor"
    fetch_list: tuple[str, ...] = ()
    device_type: int = -1
    devices: str | int = ""
    thread_num: _Count = 1
    mem_optim: bool = True
    precision: Precision = "fp32"
    use_calib: bool = False
    min_subgraph_size: int = 3
    engine: EngineName | Literal["auto"] = "auto"


class OpConfig(Struct):
    concurrency: _Count = 1
    timeout: float = -1
    retry: int = 1
    batch_size: _Count = 1
    auto_batching_timeout: float = -1
    server_endpoints: tuple[str, ...] = ()
    client_type: str = "brpc"
    client_config: str | None = None
    fetch_list: tuple[str, ...] = ()
    use_encryption_model: bool = False
    local_service_conf: dict[str, Any] = field(default_factory=dict)


class DagConfig(Struct):
    enable_prometheus: bool = False
    prometheus_port: _Port = 19393


class PipelineConfig(Struct):
    rpc_port: _Port | None = None
    http_port: _Port | None = None
    dag: dict[str, Any] = field(default_factory=dict)
    op: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    # Paddle Serving lacks the rest, and passes over them.
    host: str = "0.0.0.0"
    gateways: _Count | None = None
    max_queue: _Count = Limits().max_queue
    request_timeout: _Seconds = Limits().request_timeout
    run_timeout: _Seconds = Limits().run_timeout
    load_timeout: _Seconds = Limits().load_timeout
    max_drift: Annotated[float, Meta(ge=0)] | None = None
    keep_versions: _Count = ReleasePolicy().keep_versions
    max_connections: _Count = Limits().max_connections
    stop_delay: Annotated[float, Meta(ge=0, le=3600)] = 0.0
    tls_cert: str | None = None
    tls_key: str | None = None
    tls_client_ca: str | None = None
    token_file: str | None = None
    admin_token_file: str | None = None


class ConfigReader:
    def __init__(self) -> None:
        self._unused: list[str] = []

    def read(self, given: object, kind: type[_S], where: str = "") -> _S:
        """Raises `ValueError`. A key without a value counts as absent."""
        if not isinstance(given, Mapping):
            raise ValueError(f"{where.rstrip('.') or 'the config'} must be a mapping of settings")
        settings = {str(key): value for key, value in given.items() if value is not None}
        self._unused += [f"{where}{key}" for key in settings if key not in kind.__struct_fields__]
        try:
            return msgspec.convert(settings, kind, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(f"in the config: {str(error).replace('$.', where)}") from None

    def read_beside(self, given: object, kind: type[_S], other: type[_T]) -> tuple[_S, _T]:
        """For two kinds of settings that share one mapping."""
        if not isinstance(given, Mapping):
            raise ValueError("the config must be a mapping of settings")
        others = {key: value for key, value in given.items() if key in other.__struct_fields__}
        return self.read({key: given[key] for key in given if key not in others}, kind), self.read(
            others, other
        )

    def pass_over(self, key: str) -> None:
        self._unused.append(key)

    def notes(self) -> Iterator[str]:
        if self._unused:
            yield f"these settings have no effect here: {', '.join(self._unused)}"
