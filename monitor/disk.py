"""File operations that are atomic, or that survive a loss of power."""

import ctypes
import errno
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from monitor.stream import Chunk

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_SYNC_FILE_RANGE_WRITE = 2
_LIBC = ctypes.CDLL(None, use_errno=True)

WRITEBACK_BYTES = 8 << 20


def walk(folder: Path) -> Iterator[Path]:
    """Everything below `folder`, without following links."""
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in folders + files)


def write_through(file: IO[bytes], chunks: Iterable[Chunk]) -> int:
    """Write, and keep the disk busy meanwhile, so that the `sync` that follows finds little left to do."""
    size = started = 0
    for chunk in chunks:
        size += file.write(chunk)
        if size - started >= WRITEBACK_BYTES:
            _start_writeback(file, started, size)
            started = size
    file.flush()
    _start_writeback(file, started, size)
    return size


def _start_writeback(file: IO[bytes], start: int, end: int) -> None:
    """Only a hint: it does not wait, and `sync` reports the errors."""
    if hint := getattr(_LIBC, "sync_file_range", None):
        hint(file.fileno(), ctypes.c_int64(start), ctypes.c_int64(end - start), _SYNC_FILE_RANGE_WRITE)


def while_there_is_room(chunks: Iterable[Chunk], folder: Path) -> Iterator[Chunk]:
    """For content of unknown size: give up before the disk is full."""
    for chunk in chunks:
        if len(chunk) > shutil.disk_usage(folder).free:
            raise OSError(errno.ENOSPC, "no space left on the disk", str(folder))
        yield chunk


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def sync_tree(folder: Path) -> None:
    for path in (*walk(folder), folder, folder.parent):
        if not path.is_symlink():
            sync(path)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def flip(link: Path, destination: Path) -> None:
    """Point `link` somewhere else with a single rename."""
    draft = link.with_name(f"{link.name}.next")
    draft.unlink(missing_ok=True)
    draft.symlink_to(destination)
    draft.replace(link)
    sync(link.parent)


def exchange(first: Path, second: Path) -> bool:
    """Swap two entries in one step. False where the system cannot (NFS, a container image's folders)."""
    renameat2 = getattr(_LIBC, "renameat2", None)
    if renameat2 is None:
        return False
    if renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0:
        return True
    code = ctypes.get_errno()
    if code in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EXDEV):
        return False
    raise OSError(code, os.strerror(code), str(first))


def touch(path: Path) -> None:
    """Give `path` another modification time, even where the file system counts in steps of two seconds."""
    before = path.stat().st_mtime_ns if path.exists() else None
    for _ in range(300):
        path.touch()
        if path.stat().st_mtime_ns != before:
            break
        time.sleep(0.01)
    else:
        raise OSError(f"the modification time of {path} does not change")
    sync(path)
    sync(path.parent)
