"""What is registered, and the file that keeps it over a restart."""

import logging
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from serving.core.errors import StartupError
from serving.dialects.torchserve.errors import no_such_model, no_such_version, refusal
from serving.dialects.torchserve.messages import Register, RegisterWorkflow
from serving.dialects.torchserve.model_config import ModelSettings
from serving.dialects.torchserve.store import Identity
from serving.dialects.torchserve.workflow_plan import Plan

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
    workflow: str = ""  # the one whose step it is, which alone reads and removes it

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def version(self) -> str:
        return self.settings.version

    def configure_workers(self, otherwise: int, keeps_scale: bool = False) -> None:
        """What a call has scaled can be kept only until the configured count changes."""
        config = self.settings.config
        least = config.min_workers or self.call.initial_workers or otherwise
        if not (keeps_scale and least == self.configured_workers):
            self.min_workers = self.configured_workers = least
            self.max_workers = max(config.max_workers, least)


class Workflow(Struct, eq=False):
    call: RegisterWorkflow
    path: str = ""
    plan: Plan | None = None  # the last that could be read; a registered workflow has one
    seen: dict[str, Identity] = {}  # by path: its archive and its models', as they were last read
    downloads: dict[str, tuple[str, Identity]] = {}  # by URL
    problem: str | None = None  # why the stores' files could not be read

    @property
    def planned(self) -> Plan:
        assert self.plan is not None
        return self.plan

    @property
    def name(self) -> str:
        return self.planned.name


class _Header(Struct):
    format: int


class Saved(_Header):
    store: str
    restores: bool
    registrations: list[Registration]
    workflows: list[Workflow] = []


class Registry:
    def __init__(self, path: Path, store: Path, restores: bool) -> None:
        self.models: dict[str, list[Registration]] = {}
        self.workflows: dict[str, Workflow] = {}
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

    def find_workflow(self, name: str) -> Workflow:
        if name not in self.workflows:
            raise refusal(404, "WorkflowNotFound", f"Workflow not found: {name}")
        return self.workflows[name]

    def steps_of(self, workflow: Workflow) -> list[Registration]:
        return [each for each in self if each.workflow == workflow.name]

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
        saved = Saved(FORMAT, self._store, self._restores, list(self), list(self.workflows.values()))
        try:
            draft.write_bytes(msgspec.json.encode(saved))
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
