"""What all gateways must agree on, and so the supervisor keeps: the regions of shared memory."""

import os
import stat
from pathlib import Path

import msgspec
from msgspec import Struct

from serving.core.errors import InvalidRequest, NotFound, quote

_SHM_FOLDER = Path("/dev/shm")
_MAX_REGIONS = 512  # each holds a descriptor of the supervisor's
_MAX_NAME_CHARACTERS = 1024


class Region(Struct, frozen=True):
    key: str
    offset: int
    byte_size: int
    path: str  # of the supervisor's descriptor
    identity: tuple[int, int]  # its device and inode, since a descriptor's number is used again


class Register(Struct, tag=True):
    name: str
    key: str
    offset: int
    byte_size: int


class Unregister(Struct, tag=True):
    name: str  # empty for all


def unknown_region(name: str) -> NotFound:
    return NotFound(f"Unable to find system shared memory region: {quote(name)}")


class SharedState:
    def __init__(self) -> None:
        self._regions: dict[str, Region] = {}
        self._descriptors: dict[str, int] = {}

    def answer(self, body: bytes) -> tuple[bytes, bytes]:
        """The answer, and every region by its name."""
        change = msgspec.msgpack.decode(body, type=Register | Unregister)
        if isinstance(change, Register):
            self._register(change)
        else:
            for name in [name for name in self._descriptors if change.name in (name, "")]:
                del self._regions[name]
                os.close(self._descriptors.pop(name))
        return b"", msgspec.msgpack.encode(self._regions)

    def _register(self, asked: Register) -> None:
        if not 0 < len(asked.name) <= _MAX_NAME_CHARACTERS:
            raise InvalidRequest(f"a region's name must have 1 to {_MAX_NAME_CHARACTERS} characters")
        if asked.name in self._descriptors:
            message = f"shared memory region {quote(asked.name)} is already registered"
            raise InvalidRequest(message, "ALREADY_EXISTS")
        if len(self._descriptors) >= _MAX_REGIONS:
            raise InvalidRequest(f"{_MAX_REGIONS} regions are registered, which is the limit")
        descriptor = _open_key(asked.key)
        found = os.fstat(descriptor)
        if not stat.S_ISREG(found.st_mode) or asked.offset + asked.byte_size > found.st_size:
            os.close(descriptor)
            raise InvalidRequest(
                f"region {quote(asked.name)} takes {asked.byte_size} bytes from offset {asked.offset}, "
                f"but shared memory {quote(asked.key)} has {found.st_size}"
            )
        self._descriptors[asked.name] = descriptor
        self._regions[asked.name] = Region(
            asked.key,
            asked.offset,
            asked.byte_size,
            f"/proc/{os.getpid()}/fd/{descriptor}",
            (found.st_dev, found.st_ino),
        )


def _open_key(key: str) -> int:
    name = key.lstrip("/")
    if not name or "/" in name or "\0" in name or len(key) > _MAX_NAME_CHARACTERS:
        raise InvalidRequest(f"{quote(key)} is not a shared memory key, which looks like '/name'")
    try:
        return os.open(_SHM_FOLDER / name, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise InvalidRequest(f"Unable to open shared memory region {quote(key)}: {error.strerror}") from None
