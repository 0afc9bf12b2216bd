"""What gateways and workers ask of the manager, and what it tells every gateway."""

from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from serving.core.fleet import WorkerReport

T = TypeVar("T")

# Text, bytes, integers and booleans; msgspec has no union of the first two.
ControlParameters = dict[str, Any]


class Index(Struct, tag=True):
    """Answered with an `IndexAnswer`."""

    ready: bool = False


class Load(Struct, tag=True):
    """Answered with nothing, once the model serves. A `file:` parameter is bytes, or text in base64."""

    name: str
    parameters: ControlParameters = field(default_factory=dict)


class Unload(Struct, tag=True):
    """Answered with nothing, once the model has no route."""

    name: str
    parameters: ControlParameters = field(default_factory=dict)


class Reports(Struct, tag=True):
    """Answered with a `ReportsAnswer`."""


class Shared(Struct, tag=True):
    """For `SharedState`, whose answer comes back as it is."""

    body: bytes


class NotReady(Struct, frozen=True, tag=True):
    """A Python model's `is_ready` says no. It lapses by itself, since the worker may die."""

    name: str
    label: str
    slot: int
    until: float  # on time.monotonic()


Question = Index | Load | Unload | Reports | Shared | NotReady


class IndexEntry(Struct, omit_defaults=True):
    """A model that was never loaded has only a name."""

    name: str
    version: str = ""
    state: str = ""  # READY, LOADING, UNLOADING or UNAVAILABLE
    reason: str = ""


IndexAnswer = list[IndexEntry]
ReportsAnswer = list[WorkerReport]


class Notice(Struct, frozen=True):
    healthy: bool = False  # the start is over, and no model that should serve has failed to
    shared: bytes = b""
    not_ready: tuple[NotReady, ...] = ()


def encode(message: Question | IndexAnswer | ReportsAnswer | Notice) -> bytes:
    return msgspec.msgpack.encode(message)


def decode(packed: bytes, kind: type[T]) -> T:
    return msgspec.msgpack.decode(packed, type=kind)


def read_question(packed: bytes) -> Question:
    question: Question = msgspec.msgpack.decode(packed, type=Question)
    return question


@lru_cache(1)
def read_notice(packed: bytes) -> Notice:
    return decode(packed, Notice) if packed else Notice()
