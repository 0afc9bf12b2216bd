"""Looks at the repositories: which models they hold, and which versions of each should serve. Blocking."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from serving.core.errors import ContentFault, LoadError
from serving.dialects.triton import folders
from serving.dialects.triton.config import ModelConfig, Options, read_config
from serving.dialects.triton.ensembles import Ensemble, is_ensemble, read_ensemble
from serving.dialects.triton.layout import as_load_errors, printable

LATEST = ""  # the key of the one track of a model that serves only its highest version
EMPTY = "is empty"
_STAMP_LEVELS_ABOVE = 2


@dataclass(frozen=True)
class Pick:
    key: str  # of its track
    label: str
    fingerprint: bytes  # of the files that its snapshot would hold


@dataclass(frozen=True)
class Survey:
    """Equal surveys mean that nothing has changed."""

    folder: Path
    picks: tuple[Pick, ...] = ()  # highest first
    problem: str = ""  # why there are none
    ensemble: Ensemble | None = None

    @property
    def steps(self) -> set[str]:
        return {model for model, _ in self.ensemble.routes} if self.ensemble else set()


def list_models(repositories: Sequence[Path]) -> tuple[dict[str, list[Path]], dict[Path, str]]:
    """Each name's folders, and what is wrong with the repositories that show no model."""
    found: dict[str, list[Path]] = {}
    blank = {}
    for repository in repositories:
        try:
            names = folders.model_names(repository)
        except OSError as error:
            blank[repository] = f"cannot be read ({error.strerror})"
            continue
        if not names:
            blank[repository] = EMPTY
        for name in names:
            found.setdefault(printable(name), []).append(repository / name)
    return found, blank


def survey(places: Sequence[Path], options: Options) -> Survey:
    folder = places[0]
    try:
        if len(places) > 1:
            raise ContentFault(f"it is in several repositories: {', '.join(str(p.parent) for p in places)}")
        if printable(folder.name) != folder.name:
            raise ContentFault("its name is not UTF-8; rename the folder")
        with as_load_errors(folder):
            config = read_config(folder, options)
            labels = _apply_policy(config, folders.version_labels(folder))
            shared = _fingerprint(folder, folders.shared_files(folder))
            picks = (
                Pick(key, label, shared + _fingerprint(folder, folders.version_files(folder, label)))
                for key, label in labels.items()
            )
            ensemble = read_ensemble(folder, config, options) if is_ensemble(config) else None
            return Survey(folder, tuple(picks), ensemble=ensemble)
    except LoadError as error:
        return Survey(folder, problem=printable(str(error)))


def survey_with_steps(
    wanted: Mapping[str, Sequence[Path]], places: Mapping[str, Sequence[Path]], options: Options
) -> dict[str, Survey]:
    """The wanted models, and those in `places` that their ensembles call."""
    found: dict[str, Survey] = {}
    pending = list(wanted)
    while pending:
        if (name := pending.pop(0)) not in found and (name in wanted or name in places):
            found[name] = survey(wanted.get(name) or places[name], options)
            pending += sorted(found[name].steps)
    return found


def _apply_policy(config: ModelConfig, labels: list[str]) -> dict[str, str]:
    """By track."""
    policy = config.version_policy
    if not labels:
        raise ContentFault(folders.NO_VERSION)
    if policy.HasField("specific"):
        labels = [label for label in labels if int(label) in policy.specific.versions]
        if not labels:
            raise ContentFault(f"its version_policy asks for {list(policy.specific.versions)}; none is there")
    elif policy.latest.num_versions > 1:
        labels = labels[: policy.latest.num_versions]
    elif not policy.HasField("all"):
        return {LATEST: labels[0]}
    return {label: label for label in labels}


def _fingerprint(folder: Path, members: Iterable[str]) -> bytes:
    total = hashlib.sha256()
    for member in members:
        identity = () if member.endswith("/") else _identity(folder / member)
        total.update(os.fsencode(member) + repr(identity).encode())
    return total.digest()


def _identity(path: Path) -> tuple[int, ...]:
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def read_stamps(repositories: Sequence[Path]) -> set[tuple[Path, tuple[int, ...]]]:
    """Each stamp's folder and identity. The monitor may keep a model, a repository or a folder above it."""
    found = set()
    for repository in repositories:
        places = [repository, *repository.parents[:_STAMP_LEVELS_ABOVE]]
        with contextlib.suppress(OSError):
            places += repository.iterdir()
        for place in places:
            with contextlib.suppress(OSError):
                found.add((place, _identity(place / folders.STAMP_NAME)))
    return found
