"""One release on disk: its files, and the record of where they came from."""

import os
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self
from urllib.parse import quote

import msgspec

from monitor import disk


class Origin(msgspec.Struct, frozen=True):
    """A release with an equal origin is the same release, and is not downloaded again."""

    location: str
    unpacked_name: str
    donefile_attributes: str
    donefile_digest: str


class Record(msgspec.Struct, frozen=True):
    format: Literal[1]
    origin: Origin
    previous: str | None
    files: dict[str, tuple[int, int]]  # percent-encoded path: size and modification time
    signed_ms: int = 0  # when it was signed, if that was verified; nothing signed earlier may follow it
    links: dict[str, str] | None = None  # percent-encoded path and text; None in older records


@dataclass(frozen=True)
class Release:
    path: Path

    @classmethod
    def create(cls, parent: Path) -> Self:
        release = cls(parent / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}")
        release.path.mkdir(parents=True)
        return release

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def files(self) -> Path:
        return self.path / "files"

    @property
    def unstamped(self) -> Path:
        """Exists from before the flip until the stamp is touched, so that a restart can tell."""
        return self.path / "unstamped"

    @property
    def _record_file(self) -> Path:
        return self.path / "release.json"

    def seal(self, origin: Origin, previous: Self | None, signed_ms: int) -> None:
        """Record the release and put all of it on disk. Only a sealed release may become current."""
        files = {self._key(path): _state(path) for path in self._regular_files()}
        links = {self._key(path): _link_text(path) for path in self._inner_links()}
        record = Record(1, origin, previous.name if previous else None, files, signed_ms, links)
        draft = self._record_file.with_suffix(".next")
        draft.write_bytes(msgspec.json.encode(record))
        draft.replace(self._record_file)
        self.unstamped.touch()
        disk.sync_tree(self.path)

    def record(self) -> Record | None:
        try:
            return msgspec.json.decode(self._record_file.read_bytes(), type=Record)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def sealed_at(self) -> float:
        return self._record_file.stat().st_mtime

    def foreign_files(self) -> list[Path]:
        """Files that somebody else has added or changed since. With an unreadable record, all of them."""
        if not self._record_file.exists():
            return []  # never sealed, so never visible
        record = self.record()
        installed = record.files if record else {}
        foreign = [path for path in self._regular_files() if installed.get(self._key(path)) != _state(path)]
        if record and (links := record.links) is not None:
            foreign += [
                path for path in self._inner_links() if links.get(self._key(path)) != _link_text(path)
            ]
        return foreign

    def _inner_links(self) -> Iterator[Path]:
        """The model folder leads nobody to the top level, where adoption leaves links of its own."""
        return (path for path in disk.walk(self.files) if path.is_symlink() and path.parent != self.files)

    def _regular_files(self) -> Iterator[Path]:
        return (path for path in disk.walk(self.files) if not path.is_symlink() and path.is_file())

    def _key(self, path: Path) -> str:
        return quote(os.fsencode(path.relative_to(self.files)))  # names need not be valid UTF-8


def _link_text(path: Path) -> str:
    return quote(os.fsencode(path.readlink()))


def _state(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
