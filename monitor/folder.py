"""The model folder. It stays in place, and one rename inside it changes all that it shows.

    NAME -> .hotserve/current/NAME          one link for each top-level entry of the release
    .hotserve/current -> releases/ID/files  the link that is flipped
    .hotserve/kept/                         the user's files that a release displaced

All state is on disk, and `tidy` leads from any moment of an install to a finished folder.
"""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from monitor import disk, keep
from monitor.errors import SetupError, UpdateError
from monitor.release import Origin, Record, Release

log = logging.getLogger(__name__)

OWN = ".hotserve"


class ModelFolder:
    def __init__(self, path: Path, stamp_name: str, tmp: Path) -> None:
        self.path = path.resolve()
        # Held for each change. A polite stop takes it, as no restart may follow to finish an install.
        self.changing = threading.RLock()
        self._stamp = self.path / stamp_name
        self._current = self.path / OWN / "current"
        self._releases = self.path / OWN / "releases"
        self._kept = self.path / OWN / "kept"
        # Names that a release may hold, if it was packed from a folder like this, but never takes over.
        self._reserved = {OWN, os.path.normpath(stamp_name)}
        if tmp.parent.resolve().is_relative_to(self.path):
            self._reserved.update((tmp.parent.resolve() / tmp.name).relative_to(self.path).parts[:1])

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Be this folder's only monitor, and finish what an earlier one left undone."""
        self._releases.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / OWN / "lock").acquire(blocking=False)
        except Timeout:
            raise SetupError(f"another monitor is already filling {self.path}") from None
        with held:
            self.tidy()
            yield

    def current(self) -> Release | None:
        if not self._current.exists():
            return None
        return Release(self._releases / self._current.readlink().parent.name)

    def record(self) -> Record | None:
        current = self.current()
        return current.record() if current else None

    @contextmanager
    def staging(self) -> Iterator[Release]:
        """A release to fill, on this folder's own file system. It is deleted unless it gets installed."""
        try:
            with self.changing:
                release = Release.create(self._releases)
            yield release
        finally:
            self.tidy()

    def install(self, release: Release, origin: Origin, signed_ms: int = 0) -> None:
        with self.changing:
            names = self._names(release)
            if not any(path.is_file() for name in names for path in _tree(release.files / name)):
                raise UpdateError("the release has no files")
            release.seal(origin, self.current(), signed_ms)
            self._adopt(names, self._kept / f"before-{release.name}")
            self._add_links(names)  # they dangle until the flip, so readers pass them over
            self._flip(release)
            self._finish(release)

    def tidy(self) -> None:
        with self.changing:
            self._finish(self.current())
            self.prune()

    def prune(self) -> None:
        """Delete every release but the current one and the one before, which may still have readers."""
        wanted: set[str | None] = set()
        if current := self.current():
            record = current.record()
            wanted = {current.name, record.previous if record else None}
        for path in self._releases.glob("*"):
            if path.name not in wanted:
                try:
                    self._rescue(Release(path))
                    disk.remove(path)
                except OSError as error:
                    log.warning("cannot delete the old release %s: %s", path, error)

    def _adopt(self, names: set[str], kept: Path) -> None:
        entries = [self.path / name for name in sorted(names)]
        in_the_way = [entry for entry in entries if os.path.lexists(entry) and not _is_our_link(entry)]
        if not in_the_way:
            return
        current = self.current()
        if current is None:  # an empty release stands for the plain folder
            current = Release.create(self._releases)
            current.files.mkdir()
            disk.sync_tree(current.path)
            self._flip(current)
        self._rescue(current)
        for entry in in_the_way:
            keep.adopt(entry, _link_text(entry.name), current, kept)

    def _add_links(self, names: set[str]) -> None:
        for name in names:
            if not os.path.lexists(self.path / name):
                (self.path / name).symlink_to(_link_text(name))
        disk.sync(self.path)

    def _flip(self, release: Release) -> None:
        disk.flip(self._current, release.files.relative_to(self._current.parent))

    def _finish(self, release: Release | None) -> None:
        """Make the links match the current release, and last of all tell the server."""
        names = self._names(release) if release else set()
        for entry in self.path.iterdir():
            if entry.name not in names and _is_our_link(entry):
                entry.unlink()
        self._add_links(names)
        if release and release.unstamped.exists():
            self._stamp.parent.mkdir(parents=True, exist_ok=True)
            disk.touch(self._stamp)
            release.unstamped.unlink()
            log.debug("touched %s", self._stamp)

    def _names(self, release: Release) -> set[str]:
        return {entry.name for entry in release.files.iterdir()} - self._reserved

    def _rescue(self, release: Release) -> None:
        keep.rescue(release, self._kept / f"from-{release.name}", self._stamp.name)


def _tree(entry: Path) -> Iterator[Path]:
    yield entry
    yield from disk.walk(entry)


def _link_text(name: str) -> Path:
    return Path(OWN, "current", name)  # relative, so that it holds wherever the folder is mounted


def _is_our_link(entry: Path) -> bool:
    return entry.is_symlink() and entry.readlink() == _link_text(entry.name)
