"""A real monitor process, and small archives and folders to give it."""

import io
import os
import subprocess
import sys
import tarfile
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path

from tests.support.program import Program, run

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


class Monitor(Program):
    def __init__(self, flags: Sequence[str], cwd: Path, prefix: Sequence[str] = (), env=None) -> None:
        super().__init__("serving.monitor", flags, cwd, prefix, env)


def once(cwd: Path, *flags, env=None) -> subprocess.CompletedProcess:
    return run("serving.monitor", "--once", *flags, cwd=cwd, env=env)


def publish(*arguments, env=None) -> subprocess.CompletedProcess:
    """The command itself, for files that are no model."""
    return run("serving.cli", "publish", "--no_check", *arguments, env=env)


def zipped(*parts: dict[str, str] | tuple[str, int, str], method: int = zipfile.ZIP_DEFLATED) -> bytes:
    """A zip of files (name: text) and other entries (name, mode, text)."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for part in parts:
            entries = [part] if isinstance(part, tuple) else [(name, 0, part[name]) for name in part]
            for name, mode, text in entries:
                entry = zipfile.ZipInfo(name)
                entry.external_attr = mode << 16
                archive.writestr(entry, text, method)
    return buffer.getvalue()


def special(name: str, kind: bytes, to: str = "") -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, to
    return member


def tar(*parts: dict[str, str] | tarfile.TarInfo, compression: str = "") -> bytes:
    """An archive of files (name: text) and other members, in the order given."""
    if compression == "zst":
        return zstd.compress(tar(*parts), options={zstd.CompressionParameter.checksum_flag: 1})
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for part in parts:
            if isinstance(part, tarfile.TarInfo):
                archive.addfile(part)
                continue
            for name, text in part.items():
                member = tarfile.TarInfo(name)
                member.size = len(text.encode())
                archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def announce(root: Path, archive: bytes, name: str = "model.tar") -> None:
    root.mkdir(parents=True, exist_ok=True)
    (root / "upload").write_bytes(archive)
    (root / "upload").replace(root / name)
    # Dated in the past, so that no monitor waits for the end of this second.
    (root / "upload").write_text(str(time.time_ns()))
    os.utime(root / "upload", (1e9, 1e9))
    (root / "upload").replace(root / "fluid_time_file")


def write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def view(folder: Path) -> dict[str, str]:
    """The files as a server sees them: through links, without dot-entries, dangling links or the stamp."""
    files = {}
    for entry in folder.iterdir():
        if entry.name.startswith(".") or entry.name == "fluid_time_file":
            continue
        if entry.is_dir():
            files |= {f"{entry.name}/{name}": text for name, text in view(entry).items()}
        elif entry.exists():
            files[entry.name] = entry.read_text()
    return files


def names(folder: Path) -> set[str]:
    return {entry.name for entry in folder.iterdir()}


def stamp(folder: Path) -> int:
    return (folder / "fluid_time_file").stat().st_mtime_ns


def releases(folder: Path) -> list[Path]:
    return list((folder / ".hotserve/releases").iterdir())


def kept(folder: Path) -> dict[str, str]:
    """The user's files that were moved aside, without the name of the occasion."""
    files = view(folder / ".hotserve/kept") if (folder / ".hotserve/kept").exists() else {}
    return {name.partition("/")[2]: text for name, text in files.items()}
