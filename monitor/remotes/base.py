"""The interface that every kind of remote store implements."""

import hashlib
import secrets
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self
from urllib.parse import SplitResult, urlsplit

from monitor.errors import NotAFile, SetupError
from monitor.stream import Chunk, Stream

DONEFILE_BYTES = 64 << 10  # a poll reads no more, so that it stays small whatever the donefile is


@dataclass(frozen=True)
class Stat:
    """What a store tells of a file. None where it does not say."""

    modified: str | None = None
    etag: str | None = None
    size: int | None = None
    seconds: float | None = None  # `modified` as a number, by the store's clock

    def __str__(self) -> str:
        """Recorded with each release: another wording would make every monitor download again."""
        return "; ".join(str(value) for value in self._marks() if value is not None)

    def contradicts(self, other: Self) -> bool:
        pairs = zip(self._marks(), other._marks(), strict=True)
        return any(None not in pair and pair[0] != pair[1] for pair in pairs)

    def _marks(self) -> tuple[object, ...]:
        return self.modified, self.etag, self.size


@dataclass(frozen=True)
class Body:
    """A file that is being read."""

    stat: Stat  # of the whole file
    chunks: Iterator[Chunk]
    resumable: bool = True
    # For how many more seconds a second touch could leave `stat` as it is.
    ambiguous_for: float = 0


@dataclass(frozen=True)
class Entry:
    """One name in a folder."""

    name: str
    kind: Literal["file", "folder", "symlink", "special"]
    stat: Stat = Stat()
    link: str = ""
    mode: int = 0o644


@dataclass(frozen=True)
class Donefile:
    """One look at the donefile. Any difference from the last counts, since its time can go backwards."""

    attributes: str
    content: bytes
    ambiguous_for: float = 0
    seconds: float | None = None

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


class Remote(ABC):
    """One folder of a store. Names are relative to it. Methods raise UpdateError, and give up on silence."""

    @abstractmethod
    def locate(self, name: str) -> str:
        """Where the file is, without secrets: this is logged and recorded."""

    @abstractmethod
    def open(self, name: str, offset: int = 0) -> AbstractContextManager[Body]:
        """Read a file from `offset` on. Raises NotAFile if it is missing or a folder."""

    @abstractmethod
    def stat(self, name: str) -> Stat:
        """As `open` would give it."""

    @abstractmethod
    def children(self, name: str) -> Iterable[Entry]:
        """What lies directly in a folder. Raises NotAFile, or gives nothing, if there is no such folder."""

    @abstractmethod
    def write(self, name: str, file: Path) -> None:
        """Create or replace a file, so that no reader meets a part of it."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    def poll(self, name: str) -> Donefile | None:
        """Look at the donefile with one small request. None means that there is none yet."""
        try:
            with self.open(name) as body:
                content = Stream(body.chunks).read(DONEFILE_BYTES)
                return Donefile(str(body.stat), content, body.ambiguous_for, body.stat.seconds)
        except NotAFile:
            return None

    def concatenated(self, names: list[str]) -> Generator[Chunk, None, None] | None:
        """Many files as one stream, from a store that lists sizes and where each request is costly."""
        return None


def draft_name(name: str) -> str:
    """Where an upload lies until it is whole. No two publishers pick the same."""
    return f"{name}.{secrets.token_hex(4)}.part"


def split_url(text: str) -> SplitResult:
    try:
        url = urlsplit(text)
        if url.hostname and url.port != 0:
            return url
    except ValueError:  # its message may quote a password
        pass
    raise SetupError("the remote's URL has no valid host and port (percent-encode / ? # in a password)")
