"""What is registered, and the file that keeps it over a restart."""

import logging
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from serving.core.errors import StartupError
from serving.dialects.torchserve.errors import no_such_model, no_such_version
from serving.dialects.torchserve.messages import Register
from serving.dialects.torchserve.model_config import ModelSettings
from serving.dialects.torchserve.store import Identity

log = logging.getLogger(__name__)

FORMAT = 1


class Registration(Struct, eq=False):
    """A version of a model, in TorchServe's sense. While it has workers, it is a track."""

    key: str  # the track's; it stays when a new archive brings another version
    call: Register
    path: str
    is_downloaded: bool
    at_start: bool
    settings: ModelSettings  # of what serves, or else of the archive
    identity: Identity
    is_default: bool = False
    min_workers: int = 0
    max_workers: int = 0
    configured_workers: int = 0  # what it had before any call scaled it
    is_lazy: bool = True  # a request may give it a worker, as no call has scaled it
    is_awaited: bool = False
    by_operator: bool = False
    archive_problem: str | None = None  # why the store's file could not be unpacked
    load_problem: str | None = None  # why its workers were taken away again

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def version(self) -> str:
        return self.settings.version


class _Header(Struct):
    format: int


class Saved(_Header):
    store: str
    restores: bool
    registrations: list[Registration]


class Registry:
    def __init__(self, path: Path, store: Path, restores: bool) -> None:
        self.models: dict[str, list[Registration]] = {}
        self._path = path
        self._store = str(store)
        self._restores = restores

    def __iter__(self) -> Iterator[Registration]:
        return iter([each for versions in self.models.values() for each in versions])

    def __contains__(self, registration: Registration) -> bool:
        return registration in self.models.get(registration.name, ())

    def get(self, name: str, version: str) -> Registration | None:
        """An empty version is the default one."""
        versions = self.models.get(name, ())
        return next((e for e in versions if (e.version == version if version else e.is_default)), None)

    def find(self, name: str, version: str) -> Registration:
        if found := self.get(name, version):
            return found
        raise no_such_version(name, version) if name in self.models else no_such_model(name)

    def free_key(self, name: str, url: str) -> str:
        key = url
        while any(each.key == key for each in self.models.get(name, ())):
            key += "+"
        return key

    def add(self, registration: Registration) -> None:
        registration.is_default = registration.name not in self.models
        self.models.setdefault(registration.name, []).append(registration)

    def remove(self, registration: Registration) -> None:
        versions = self.models[registration.name]
        versions.remove(registration)
        if not versions:
            del self.models[registration.name]
        elif registration.is_default:
            versions[0].is_default = True

    def make_default(self, registration: Registration) -> None:
        for each in self.models[registration.name]:
            each.is_default = each is registration

    def save(self) -> None:
        draft = self._path.with_suffix(".draft")
        try:
            draft.write_bytes(msgspec.json.encode(Saved(FORMAT, self._store, self._restores, list(self))))
            draft.replace(self._path)
        except OSError as error:
            log.warning("the registrations will not survive a restart: %s", error)

    def read_saved(self) -> Saved:
        """What the last server on this port left, if it had the same store."""
        try:
            text = self._path.read_bytes()
            if (found := msgspec.json.decode(text, type=_Header).format) > FORMAT:
                raise StartupError(f"{self._path} has format {found}, from a newer hotserve")
            if (saved := msgspec.json.decode(text, type=Saved)).store == self._store:
                return saved
        except FileNotFoundError:
            pass
        except msgspec.DecodeError as error:
            log.warning("%s is damaged (%s); starting without it", self._path, error)
        return Saved(FORMAT, self._store, False, [])
