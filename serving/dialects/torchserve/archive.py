"""Unpacks an archive into the dialect's layout. It blocks, and raises `ServingError`."""

import re
import shutil
import subprocess
import sys
import tempfile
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
from serving.core.errors import InvalidRequest
from serving.dialects.torchserve import layout
from serving.dialects.torchserve.errors import failure, invalid_model
from serving.dialects.torchserve.messages import Register
from serving.dialects.torchserve.model_config import (
    HandlerOptions,
    Manifest,
    ModelConfig,
    ModelSettings,
    merge_config,
    unhonoured,
)
from serving.dialects.torchserve.settings import Settings

T = TypeVar("T")

_MAX_TEXT_BYTES = 1 << 20
_PIP_SECONDS = 3600


def prepare(
    source: Path, call: Register, root: Path, server: Settings, request_timeout: float
) -> tuple[Path, ModelSettings]:
    """Gives a new folder under `root`, or leaves nothing."""
    folder = Path(tempfile.mkdtemp(prefix="unpacked-", dir=root))
    try:
        try:
            _extract(source, folder / layout.ARCHIVE)
            settings = _complete(folder, call, server, request_timeout)
            (folder / layout.SETTINGS).write_bytes(msgspec.json.encode(settings))
        except UpdateError as error:
            raise invalid_model(f"{source.name}: {error}") from None
        except (OSError, ValueError) as error:
            raise failure(f"Failed to save model: {source.name}: {error}") from None
    except BaseException:
        disk.remove(folder)
        raise
    return folder, settings


def _extract(source: Path, files: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, files, ignore=_litter)
    else:
        with source.open("rb") as file:
            members = members_of(Stream(chunks_of(file)), "", files.parent, Limits())
            unpack(members, files, "", Limits())
    entries = list(files.iterdir())
    if len(entries) == 1 and (entries[0] / layout.MANIFEST).exists():  # a tar has one top folder
        top = entries[0].rename(files.with_name("top"))
        top.replace(files)
    for path in disk.walk(files):
        if re.search("[\ud800-\udfff]", path.name):
            raise UpdateError(f"a name is not UTF-8: {path.name!a}")
        if path.is_symlink() and path.is_dir():
            raise UpdateError(f"a link to a folder is not supported: {path.relative_to(files)}")


def _litter(_: str, names: list[str]) -> list[str]:
    return [name for name in names if name in ("__pycache__", ".git") or is_litter(Path(name))]


def _complete(folder: Path, call: Register, server: Settings, request_timeout: float) -> ModelSettings:
    files, properties = folder / layout.ARCHIVE, server.properties
    manifest = _read(files, layout.MANIFEST, Manifest) if (files / layout.MANIFEST).exists() else Manifest()
    model, runtime = manifest.model, (call.runtime or manifest.runtime).lower()
    name = call.model_name or model.model_name
    handler = call.handler or model.handler or properties.default_service_handler
    for what, value in {"name": name, "version": model.model_version, "handler": handler}.items():
        if not value:
            raise invalid_model(f"Model {what} is not defined.")
    if not re.fullmatch(r"[^/\x00-\x1f]{1,200}", name + model.model_version):
        raise invalid_model("A model's name and version must be short, and fit into the path of a URL.")
    if runtime not in ("python", "python3"):
        raise InvalidRequest(f"The runtime {runtime} is not supported: handlers must be Python.")
    archived = _read(files, model.config_file, ModelConfig) if model.config_file else ModelConfig()
    listed = server.listed.get(name, {}).get(model.model_version, ModelConfig())
    config = merge_config(archived, listed, call, properties)
    notes = unhonoured(config, request_timeout)
    if model.requirements_file and properties.install_py_dep_per_model:
        _install(_member(files, model.requirements_file), folder / layout.PACKAGES)
    elif model.requirements_file:
        notes.append(f"{model.requirements_file} is not installed (install_py_dep_per_model)")
    return ModelSettings(
        format=1,
        name=name,
        version=model.model_version,
        runtime=runtime,
        handler=handler,
        envelope=model.envelope or properties.service_envelope,
        config_file=model.config_file,
        config=config,
        options=msgspec.convert(properties, HandlerOptions, from_attributes=True),
        notes=tuple(notes),
        traits=_traits(files, handler),
    )


def _member(files: Path, name: str) -> Path:
    path = files / name
    if "\0" in name or not (path.resolve().is_relative_to(files.resolve()) and path.is_file()):
        raise invalid_model(f"The manifest names {name}, which the archive lacks.")
    return path


def _text(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_MAX_TEXT_BYTES)


def _read(files: Path, name: str, kind: type[T]) -> T:
    text = _text(_member(files, name))
    try:
        found = msgspec.json.decode(text) if name == layout.MANIFEST else yaml.safe_load(text) or {}
        if isinstance(found, dict):
            found = {key: value for key, value in found.items() if isinstance(key, str) and value is not None}
        return msgspec.convert(found, kind, strict=False)
    except (ValueError, msgspec.DecodeError, yaml.YAMLError, RecursionError) as error:
        raise invalid_model(f"Failed to parse {name}: {error}") from None


def _traits(files: Path, handler: str) -> tuple[str, ...]:
    paths = [path for path in disk.walk(files) if path.suffix in (".py", ".yaml", ".yml") and path.is_file()]
    found: set[str] = set()
    for text in (handler, *map(_text, paths)):
        found.update(trait for trait, sign in layout.TRAITS.items() if re.search(sign, text))
    return tuple(sorted(found))


def _install(requirements: Path, target: Path) -> None:
    """Without bytecode, whose times would make another version of the same archive."""
    command = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "-t", str(target)]
    try:
        subprocess.run(
            [*command, "-r", str(requirements)],
            cwd=requirements.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PIP_SECONDS,
            check=True,
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        last_words = (error.stderr or b"")[-2000:].decode(errors="replace")
        raise invalid_model(f"Custom pip package installation failed: {last_words}") from None
