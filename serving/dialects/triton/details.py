"""A version's completed config, as its worker hands it to the gateways in `Declaration.details`."""

from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from tritonclient.grpc import model_config_pb2

from serving.core.declaration import Served

_CACHED_VERSIONS = 1024


class ModelNames(NamedTuple):
    """A tensor engine's own names, by the config's. A sequence's controls and states are among them."""

    inputs: dict[str, str]
    outputs: dict[str, str]


class Details(NamedTuple):
    config: Any  # a `ModelConfig`, which is shared and so must not be changed
    labels: dict[str, list[bytes]]  # by output
    names: ModelNames | None = None  # None for a Python model


def pack_details(config: Any, labels: dict[str, list[bytes]], names: ModelNames | None = None) -> bytes:
    return msgspec.msgpack.encode((config.SerializeToString(deterministic=True), labels, names))


@lru_cache(_CACHED_VERSIONS)
def read_details(packed: bytes) -> Details:
    config, labels, names = msgspec.msgpack.decode(packed)
    return Details(model_config_pb2.ModelConfig.FromString(config), labels, names and ModelNames(*names))


def is_decoupled(served: Served | None) -> bool:
    if served is None or served.declaration.dialect != "triton":
        return False
    return _is_decoupled(served.declaration.details)


@lru_cache(_CACHED_VERSIONS)
def _is_decoupled(packed: bytes) -> bool:
    return bool(read_details(packed).config.model_transaction_policy.decoupled)
