"""Describes one version of a model in a Triton repository. It runs in the supervisor."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from serving.core.errors import ContentFault, EnvironmentFault
from serving.core.spec import ConfiguredTensor, ModelFiles
from serving.dialects.triton.backends import find_graph
from serving.dialects.triton.config import ModelConfig, Options, normalize_text, pack_settings, read_config
from serving.dialects.triton.folders import NO_VERSION, shared_files, version_files, version_labels
from serving.dialects.triton.validation import check_config, fed_tensors

_MAX_LABEL_BYTES = 64 << 20


@dataclass(frozen=True)
class VersionLayout:
    name: str
    options: Options
    label: str | None = None  # None is the highest
    refusal: str = ""  # why the repository's folder cannot be served, whatever it holds

    def find_model(self, folder: Path, /) -> Path:
        if self.refusal:
            raise ContentFault(self.refusal)
        return folder

    def describe(self, folder: Path, /) -> ModelFiles:
        with as_load_errors(folder):
            config = read_config(folder, self.options)
            claim_name(config, self.name)
            label = self.label or next(iter(version_labels(folder)), None)
            if label is None:
                raise ContentFault(NO_VERSION)
            members = (*shared_files(folder), *version_files(folder, label))
            for member in members:
                if printable(member) != member:
                    raise ContentFault(f"the name of {printable(member)} is not UTF-8; rename the file")
            files = find_graph(config, label, members)
            check_config(config)
            labels = read_labels(folder, config, members)
        return replace(
            files,
            members=members,
            feeds=tuple(ConfiguredTensor(name, name) for name in fed_tensors(config)),
            dialect="triton",
            label=label,
            settings=pack_settings(config, self.options, self.name, labels),
            hosted=files.format == "code" or config.HasField("sequence_batching"),
        )


def claim_name(config: ModelConfig, name: str) -> None:
    if config.name not in ("", name):
        raise ContentFault(f"its config names it {config.name!r}, but its folder is {name!r}")
    config.name = name


def read_labels(folder: Path, config: ModelConfig, members: tuple[str, ...]) -> dict[str, list[bytes]]:
    labels = {}
    for name in sorted({output.label_filename for output in config.output} - {""}):
        if os.path.normpath(name) not in members:
            raise ContentFault(f"the label file {name!r} is not in the model's folder")
        path = folder / os.path.normpath(name)
        if path.stat().st_size > _MAX_LABEL_BYTES:
            raise ContentFault(f"the label file {name!r} is larger than {_MAX_LABEL_BYTES >> 20} MiB")
        labels[name] = normalize_text(path.read_bytes()).splitlines()
    return labels


def printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


@contextmanager
def as_load_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        name = os.path.relpath(error.filename or folder, folder)
        kind = ContentFault if error.errno in (errno.ENOENT, errno.ENOTDIR) else EnvironmentFault
        raise kind(f"{'its folder' if name == '.' else printable(name)}: {error.strerror}") from None
    except RecursionError:
        raise ContentFault("its folders are nested too deeply") from None
