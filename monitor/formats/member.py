"""One entry of a release, whatever its form."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from monitor.stream import Chunk

DEEPEST = 100  # far below the depth at which a tree could no longer be walked or deleted
LINK_BYTES = 4096


@dataclass(frozen=True)
class Member:
    """Nothing in it is trusted. `content` can be read only until the next member is taken."""

    name: str
    kind: Literal["file", "folder", "symlink", "hardlink", "special"]
    size: int = 0  # as announced; 0 if it was not
    content: Iterable[Chunk] = ()
    link: str = ""
    mode: int = 0o644
    modified: float | None = None


def is_litter(name: PurePath) -> bool:
    """What macOS adds to archives. `._model.pdmodel` would pass for a second model."""
    return any(part.startswith("._") or part in ("__MACOSX", ".DS_Store") for part in name.parts)
