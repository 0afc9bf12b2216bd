"""A version's completed config, as its worker hands it to the gateways in `Declaration.details`."""

from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from tritonclient.grpc import model_config_pb2

_CACHED_VERSIONS = 1024


class Details(NamedTuple):
    config: Any  # a `ModelConfig`, which is shared and so must not be changed
    labels: dict[str, list[str]]  # by output


def pack_details(config: Any, labels: dict[str, list[str]]) -> bytes:
    return msgspec.msgpack.encode((config.SerializeToString(deterministic=True), labels))


@lru_cache(_CACHED_VERSIONS)
def read_details(packed: bytes) -> Details:
    config, labels = msgspec.msgpack.decode(packed)
    return Details(model_config_pb2.ModelConfig.FromString(config), labels)
