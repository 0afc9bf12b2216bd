"""Reads a zip. Its table of contents comes last, so it is stored before it is unpacked."""

import io
import os
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monitor import disk
from monitor.errors import UpdateError
from monitor.formats.member import LINK_BYTES, Member
from monitor.settings import Limits
from monitor.stream import CHUNK_BYTES, Stream, chunks_of

TABLE_BYTES_PER_FILE = 512
_ENCRYPTED = 1


class _Bounded(io.FileIO):
    """zipfile loads the whole table of contents, in one read, before its entries can be counted."""

    def __init__(self, descriptor: int, limits: Limits) -> None:
        super().__init__(descriptor, closefd=False)
        self._largest_read = 2 * CHUNK_BYTES + limits.files * TABLE_BYTES_PER_FILE

    def read(self, size: int | None = -1, /) -> bytes:
        if (size or 0) > self._largest_read:
            raise UpdateError("the archive's table of contents is too large (--max_release_files)")
        return super().read(size)


def zip_members(stream: Stream, tmp: Path, limits: Limits) -> Iterator[Member]:
    # The file has no name, so no kill can leave it behind and no other monitor can meet it.
    with tempfile.TemporaryFile(dir=tmp) as file, _as_update_errors():
        file.writelines(disk.while_there_is_room(stream.pieces(), tmp))
        file.flush()
        with _open(_Bounded(file.fileno(), limits)) as archive:
            yield from (_member(archive, entry) for entry in archive.infolist())


def _open(file: _Bounded) -> zipfile.ZipFile:
    """Zips rarely state their names' encoding. macOS and Linux use UTF-8, and Chinese Windows GBK."""
    try:
        return zipfile.ZipFile(file, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(file, metadata_encoding="gbk")


def _member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Member:
    # The other methods expand without a bound on memory.
    if entry.flag_bits & _ENCRYPTED or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UpdateError(f"the archive has {entry.filename!r} encrypted, or compressed but not by deflate")
    name = entry.filename.replace("\\", "/")  # as Windows PowerShell writes them
    mode = entry.external_attr >> 16
    if name.endswith("/") or stat.S_ISDIR(mode):
        return Member(name, "folder")
    content = _content(archive, entry)
    if stat.S_ISLNK(mode):
        return Member(name, "symlink", link=os.fsdecode(Stream(content).read(LINK_BYTES)))
    if stat.S_IFMT(mode) not in (0, stat.S_IFREG):
        return Member(name, "special")
    return Member(name, "file", entry.file_size, content, mode=stat.S_IMODE(mode) or 0o644)


def _content(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    with _as_update_errors(), archive.open(entry) as file:
        yield from chunks_of(file)


@contextmanager
def _as_update_errors() -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise UpdateError("the archive has names in neither UTF-8 nor GBK; pack it as a tar") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise UpdateError(f"the archive is truncated or damaged: {error}") from None
