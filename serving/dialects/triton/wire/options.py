"""The flags that the protocol obeys. Another dialect's server has the defaults."""

import msgspec
from msgspec import Struct

from serving.core.config import ServerConfig


class Options(Struct, frozen=True):
    server_id: str = "triton"
    strict_readiness: bool = True
    allow_client_shm: bool = False
    http_header_pattern: str = ""
    grpc_header_pattern: str = ""
    log_verbose: int = 0
    allow_cpu_metrics: bool = False
    allow_gpu_metrics: bool = False


def read_options(config: ServerConfig) -> Options:
    """Each is a field of the dialect's `Settings`, whose module would slow a gateway's start."""
    return msgspec.msgpack.decode(config.settings, type=Options) if config.dialect == "triton" else Options()
