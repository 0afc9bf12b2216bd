"""Gets at the files of a model's or a workflow's archive. It blocks, and raises `UpdateError`."""

import re
import shutil
from pathlib import Path
from typing import TypeVar

import msgspec
import yaml

from monitor import disk
from monitor.errors import UpdateError
from monitor.formats import members_of
from monitor.formats.member import is_litter
from monitor.settings import Limits
from monitor.stream import Stream, chunks_of
from monitor.unpack import unpack
from serving.dialects.torchserve.layout import MANIFEST

T = TypeVar("T")

MAX_TEXT_BYTES = 1 << 20


def extract(source: Path, files: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, files, ignore=_litter)
    else:
        with source.open("rb") as file:
            members = members_of(Stream(chunks_of(file)), "", files.parent, Limits())
            unpack(members, files, "", Limits())
    entries = list(files.iterdir())
    if len(entries) == 1 and (entries[0] / MANIFEST).exists():  # a tar has one top folder
        top = entries[0].rename(files.with_name("top"))
        top.replace(files)
    for path in disk.walk(files):
        if re.search("[\ud800-\udfff]", path.name):
            raise UpdateError(f"a name is not UTF-8: {path.name!a}")
        if path.is_symlink() and path.is_dir():
            raise UpdateError(f"a link to a folder is not supported: {path.relative_to(files)}")


def _litter(_: str, names: list[str]) -> list[str]:
    return [name for name in names if name in ("__pycache__", ".git") or is_litter(Path(name))]


def member(files: Path, name: str) -> Path:
    path = files / name
    if "\0" in name or not (path.resolve().is_relative_to(files.resolve()) and path.is_file()):
        raise UpdateError(f"it needs {name!r}, which the archive lacks")
    return path


def read_member(files: Path, name: str, kind: type[T]) -> T:
    """A manifest is JSON, and any other is YAML."""
    path = member(files, name)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UpdateError(f"{name} is over {MAX_TEXT_BYTES} bytes")
    try:
        if path.name == Path(MANIFEST).name:
            found = msgspec.json.decode(path.read_text("utf-8-sig"))
        else:
            found = yaml.safe_load(path.read_bytes()) or {}
        if isinstance(found, dict):
            found = {key: value for key, value in found.items() if isinstance(key, str) and value is not None}
        return msgspec.convert(found, kind, strict=False)
    except (ValueError, msgspec.DecodeError, yaml.YAMLError, RecursionError) as error:
        raise UpdateError(f"Failed to parse {name}: {error}") from None
