"""What a dialect can tell about a folder without serving it."""

from pathlib import Path
from typing import Protocol

from msgspec import Struct

from serving.core.request import Parameters
from serving.core.spec import ModelFiles, ModelSpec


class Found(Struct, kw_only=True):
    """One model. It has `files` for an engine to load, or else only what its config says."""

    name: str
    kind: str = ""
    serve: tuple[str, ...] = ()  # the command that serves it
    port: int = 0  # where that command listens
    folder: Path = Path()
    files: ModelFiles | None = None
    spec: ModelSpec | None = None
    upload: str = ""  # for a handler, which takes bytes: the name of such a file
    streams: bool = False
    parameters: Parameters | None = None  # that a request needs
    notes: tuple[str, ...] = ()
    problem: str = ""


class Inspection(Protocol):
    """A dialect's `inspection` module. It runs none of the user's code."""

    def find_models(self, path: Path, scratch: Path) -> list[Found]:
        """There are none if `path` is not in this layout. May raise `LoadError`."""
