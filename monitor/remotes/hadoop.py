"""HDFS and AFS, through the `fs` commands of the user's own Hadoop client."""

import posixpath
import re
import shlex
import shutil
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from monitor import logs
from monitor.errors import Interrupted, NotAFile, SetupError, UpdateError
from monitor.remotes.base import Body, Donefile, Entry, Remote, Stat, draft_name
from monitor.remotes.child import ChildFailed, output_of
from monitor.settings import Source

FILES_PER_CALL = 200  # keeps a command line well below the kernel's limit

_STAT = re.compile(r"^(\d+) (\d+) (.+)$", re.MULTILINE)
# Permissions, replicas, owner, group, size, date and time, path.
_LISTED = re.compile(r"^([-dl])\S{9,10} +\S+ +.+? +(\d+) +(\d{4}-\d\d-\d\d \d\d:\d\d) +(.+)$", re.MULTILINE)
_MISSING = re.compile(r"^-?(stat|ls|cat|put|rm): .*(No such file or directory|does not exist)", re.MULTILINE)


class HadoopRemote(Remote):
    def __init__(self, source: Source) -> None:
        self._command = [*_program(source.hadoop_bin), "fs"]
        for key, value in (("fs.default.name", source.fs_name), ("hadoop.job.ugi", source.fs_ugi)):
            self._command += ["-D", f"{key}={value}"] if value else []
        logs.hide(source.fs_ugi, source.fs_ugi.partition(",")[2])
        self._folder = source.path
        self._fs_name = "" if "://" in source.path else source.fs_name.rstrip("/")
        self._timeout = source.timeout
        self._last_poll: Donefile | None = None

    def locate(self, name: str) -> str:
        url = f"{self._fs_name}/{self._path(name).lstrip('/')}" if self._fs_name else self._path(name)
        return re.sub(r"(?<=://)[^/]*@", "", url)

    def poll(self, name: str) -> Donefile | None:
        """Each call starts a JVM, so the content is read only when the time or the size is new."""
        with suppress(NotAFile):
            if self._last_poll and self._last_poll.attributes == str(self.stat(name)):
                return self._last_poll
        self._last_poll = super().poll(name)
        return self._last_poll

    @contextmanager
    def open(self, name: str, offset: int = 0) -> Iterator[Body]:
        stat = self.stat(name)
        with closing(self.concatenated([name])) as chunks:
            yield Body(stat, chunks, resumable=False)

    def concatenated(self, names: list[str]) -> Generator[bytes, None, None]:
        for start in range(0, len(names), FILES_PER_CALL):
            yield from self._output("-cat", *map(self._pattern, names[start : start + FILES_PER_CALL]))

    def stat(self, name: str) -> Stat:
        # -ls gives only minutes, and would miss a second release within one.
        text = self._run("-stat", "%Y %b %F", self._pattern(name))
        if not (found := _STAT.search(text)):
            raise UpdateError(f"cannot read what hadoop fs -stat says of {self.locate(name)}: {text[:200]!r}")
        if "directory" in found[3]:
            raise NotAFile(f"{self.locate(name)} is a folder without files")
        return Stat(found[1], size=int(found[2]), seconds=int(found[1]) / 1000)

    def children(self, name: str) -> Iterator[Entry]:
        for kind, size, modified, path in _LISTED.findall(self._run("-ls", self._pattern(name))):
            child = posixpath.basename(path)
            if kind == "-":
                yield Entry(child, "file", Stat(modified, size=int(size)))
            else:
                yield Entry(child, "folder" if kind == "d" else "special")

    def write(self, name: str, file: Path) -> None:
        # Clients that descend from Hadoop 1 have no `-put -f`, and make missing folders themselves.
        draft = draft_name(name)
        try:
            self._put(file, draft)
        except NotAFile:
            self._run("-mkdir", "-p", posixpath.dirname(self._path(name)))
            self._put(file, draft)
        with suppress(NotAFile):
            self.delete(name)  # -mv replaces nothing
        self._run("-mv", self._pattern(draft), self._path(name))

    def delete(self, name: str) -> None:
        self._run("-rm", self._pattern(name))

    def _put(self, file: Path, name: str) -> None:
        with file.open("rb") as content:
            self._run("-put", "-", self._path(name), stdin=content)

    def _path(self, name: str) -> str:
        return posixpath.join(self._folder, name.strip("/"))

    def _pattern(self, name: str) -> str:
        """Hadoop expands wildcards in the paths that it reads."""
        return posixpath.join(self._folder, re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", name.strip("/")))

    def _run(self, *arguments: str, stdin: IO[bytes] | None = None) -> str:
        return b"".join(self._output(*arguments, stdin=stdin)).decode(errors="replace")

    def _output(self, *arguments: str, stdin: IO[bytes] | None = None) -> Generator[bytes, None, None]:
        try:
            yield from output_of([*self._command, *arguments], self._timeout, stdin)
        except ChildFailed as error:
            kind = NotAFile if _MISSING.search(error.complaints) else Interrupted
            raise kind(f"hadoop fs {arguments[0]} {arguments[-1]} {error}") from None


def _program(text: str) -> list[str]:
    """Paddle Serving gave this flag to a shell, so it may hold `~` and options."""
    with suppress(ValueError, IndexError):
        first, *options = [text] if shutil.which(text) else shlex.split(text)
        if found := shutil.which(Path(first).expanduser() if first.startswith("~") else first):
            return [str(found), *options]
    raise SetupError(f"cannot run {text!r}: give the Hadoop client's path as --hadoop_bin")
