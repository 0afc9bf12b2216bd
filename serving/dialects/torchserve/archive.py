"""Unpacks an archive into the dialect's layout. It blocks, and raises `ServingError`."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from monitor import disk
from monitor.errors import UpdateError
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
from serving.dialects.torchserve.unpacking import MAX_TEXT_BYTES, extract, member, read_member

_PIP_SECONDS = 3600


def prepare(
    source: Path, call: Register, root: Path, server: Settings, request_timeout: float
) -> tuple[Path, ModelSettings]:
    """Gives a new folder under `root`, or leaves nothing."""
    folder = Path(tempfile.mkdtemp(prefix="unpacked-", dir=root))
    try:
        try:
            extract(source, folder / layout.ARCHIVE)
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


def _complete(folder: Path, call: Register, server: Settings, request_timeout: float) -> ModelSettings:
    files, properties = folder / layout.ARCHIVE, server.properties
    manifest = (
        read_member(files, layout.MANIFEST, Manifest) if (files / layout.MANIFEST).exists() else Manifest()
    )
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
    archived = read_member(files, model.config_file, ModelConfig) if model.config_file else ModelConfig()
    listed = server.listed.get(name, {}).get(model.model_version, ModelConfig())
    config = merge_config(archived, listed, call, properties)
    notes = unhonoured(config, request_timeout)
    if model.requirements_file and properties.install_py_dep_per_model:
        _install(member(files, model.requirements_file), folder / layout.PACKAGES)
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


def _text(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_TEXT_BYTES)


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
