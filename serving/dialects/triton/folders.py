"""Lists a repository's models, and a model's versions and files. Blocking; it raises `OSError`."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

STAMP_NAME = "fluid_time_file"
NO_VERSION = "it has no version: the model belongs in a numbered folder, such as 1/"

_LABEL = re.compile(r"0|[1-9][0-9]{0,17}")
_LITTER = frozenset(
    {"__pycache__", "__MACOSX", ".DS_Store", "Thumbs.db", ".git", ".ipynb_checkpoints", "lost+found"}
)
_MONITORS = frozenset({".hotserve", "_tmp", "_serving_monitor_tmp", STAMP_NAME})


def model_names(repository: Path) -> list[str]:
    return sorted(entry.name for entry in _own_entries(repository) if _may_be_model(entry))


def version_labels(folder: Path) -> list[str]:
    """Highest first."""
    return sorted((entry.name for entry in _own_entries(folder) if _is_version(entry)), key=int, reverse=True)


def shared_files(folder: Path) -> list[str]:
    """Everything beside the version folders."""
    entries = [entry for entry in _own_entries(folder) if not _is_version(entry)]
    return sorted(_walk(entries, "", (os.path.realpath(folder),)))


def version_files(folder: Path, label: str) -> list[str]:
    above = os.path.realpath(folder), os.path.realpath(folder / label)
    return sorted(_walk(_entries(folder / label), f"{label}/", above)) or [f"{label}/"]


def _may_be_model(entry: Path) -> bool:
    try:
        return entry.name[0] != "." and stat.S_ISDIR(entry.stat().st_mode)
    except FileNotFoundError:
        return False
    except OSError:
        return True  # it fails by itself, and says why


def _is_version(entry: Path) -> bool:
    return _LABEL.fullmatch(entry.name) is not None and entry.is_dir()


def _entries(folder: Path) -> list[Path]:
    return [entry for entry in folder.iterdir() if entry.name not in _LITTER and entry.name[:2] != "._"]


def _own_entries(folder: Path) -> list[Path]:
    return [entry for entry in _entries(folder) if entry.name not in _MONITORS]


def _walk(entries: list[Path], prefix: str, above: tuple[str, ...]) -> Iterator[str]:
    """Follows links, except those that lead back up. Pipes and dangling links are no files."""
    for entry in entries:
        if entry.is_file():
            yield prefix + entry.name
        elif entry.is_dir():
            real = os.path.realpath(entry)
            if not any(Path(ancestor).is_relative_to(real) for ancestor in above):
                inside = f"{prefix}{entry.name}/"
                yield from list(_walk(_entries(entry), inside, (*above, real))) or [inside]
