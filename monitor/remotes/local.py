"""A remote store that is a folder of this machine, or mounted on it."""

import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from monitor import disk
from monitor.errors import Interrupted, NotAFile, SetupError
from monitor.remotes.base import Body, Entry, Remote, Stat, draft_name
from monitor.settings import Source
from monitor.stream import chunks_of


class LocalRemote(Remote):
    def __init__(self, source: Source) -> None:
        path = source.path
        if path.lower().startswith("file://"):
            path = unquote(path[len("file://") :].removeprefix("localhost"))
            if not path.startswith("/"):
                raise SetupError("a file URL has three slashes and no host: file:///path")
        self._root = Path(path).expanduser().absolute()

    def locate(self, name: str) -> str:
        return str(self._path(name))

    @contextmanager
    def open(self, name: str, offset: int = 0) -> Iterator[Body]:
        if not self._root.is_dir():  # a mount that dropped out is an outage, and no empty store
            raise Interrupted(f"there is no folder {self._root}")
        if not self._path(name).is_file():  # opening a pipe would wait for ever
            raise NotAFile(f"there is no file {self._path(name)}")
        with self._path(name).open("rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            file.seek(offset)
            whole_seconds = status.st_mtime_ns % 10**9 == 0
            recent = abs(time.time() - status.st_mtime) < 2
            yield Body(_stat(status), chunks_of(file), ambiguous_for=2 if whole_seconds and recent else 0)

    def stat(self, name: str) -> Stat:
        return _stat(self._path(name).stat())

    def children(self, name: str) -> Iterator[Entry]:
        for path in self._path(name).iterdir() if self._path(name).is_dir() else ():
            status = path.lstat()
            if stat.S_ISLNK(status.st_mode):
                yield Entry(path.name, "symlink", link=str(path.readlink()))
            elif stat.S_ISREG(status.st_mode):
                yield Entry(path.name, "file", _stat(status), mode=status.st_mode)
            else:
                yield Entry(path.name, "folder" if stat.S_ISDIR(status.st_mode) else "special")

    def write(self, name: str, file: Path) -> None:
        draft = self._path(draft_name(name))
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copyfile(file, draft)
            disk.sync(draft)
            draft.replace(self._path(name))
            disk.sync(draft.parent)
        finally:
            draft.unlink(missing_ok=True)

    def delete(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        return self._root / name.lstrip("/")


def _stat(status: os.stat_result) -> Stat:
    return Stat(str(status.st_mtime_ns), size=status.st_size, seconds=status.st_mtime)
