"""A small JSON file that outlives the server."""

import logging
import os
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from serving.core.errors import StartupError

log = logging.getLogger(__name__)

FORMAT = 1


class Stored(msgspec.Struct):
    format: int


T = TypeVar("T", bound=Stored)


class StateFile(Generic[T]):
    def __init__(self, path: Path, kind: type[T]) -> None:
        self.stored = kind(FORMAT)
        self.failure: str | None = None  # why the last change is not on the disk
        self._path = path
        try:
            text = path.read_bytes()
            if (found := msgspec.json.decode(text, type=Stored).format) > FORMAT:
                raise StartupError(f"{path} has format {found}, from a newer hotserve; use another --workdir")
            self.stored = msgspec.json.decode(text, type=kind)
        except FileNotFoundError:
            pass
        except msgspec.DecodeError as error:
            log.warning("%s is damaged (%s); starting without it", path, error)

    def save(self, durably: bool) -> None:
        """`durably` is costly, and needed only where a loss of power would let a held version through."""
        draft = self._path.with_suffix(".draft")
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(msgspec.json.format(msgspec.json.encode(self.stored)))
                file.flush()
                if durably:
                    os.fsync(file.fileno())
            draft.replace(self._path)
            self.failure = None
        except OSError as error:  # a full disk must not stop a swap
            self.failure = f"could not write {self._path}: {error}"
            log.warning("%s", self.failure)
