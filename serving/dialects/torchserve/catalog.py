"""Keeps the registrations, their unpacked folders and the fleet's tracks in step."""

import asyncio
import hashlib
import logging
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import msgspec

from monitor import disk
from serving.core.config import ServerConfig
from serving.core.errors import EnvironmentFault, ServingError
from serving.core.fleet import Fleet, ModelState, Slots, Track, TrackState
from serving.core.options import EngineOptions
from serving.core.spec import ModelFiles
from serving.dialects.torchserve import archive, layout
from serving.dialects.torchserve.errors import invalid_model, refusal
from serving.dialects.torchserve.messages import Register
from serving.dialects.torchserve.model_config import ModelSettings
from serving.dialects.torchserve.registry import Registration, Registry
from serving.dialects.torchserve.settings import Settings
from serving.dialects.torchserve.store import Identity, Store

log = logging.getLogger(__name__)


def track_of(registration: Registration, state: ModelState) -> TrackState | None:
    return next((each for each in state.tracks if each.key == registration.key and not each.leaving), None)


class Catalog:
    def __init__(self, config: ServerConfig, settings: Settings, fleet: Fleet) -> None:
        self.settings = settings
        self.fleet = fleet
        self.gpus = config.gpus
        properties = settings.properties
        self.store = Store(properties.model_store, properties, "Model not found at")
        self.workflow_store = Store(
            properties.workflow_store, properties, "Workflow not found in workflow store"
        )
        state = Path(config.state_folder, "torchserve")
        self.registry = Registry(state / "registrations.json", self.store.folder, settings.restores)
        self.root = state / "archives"  # a link for each registration, and the folder that it leads to
        self.root.mkdir(parents=True, exist_ok=True)
        self._prepare = partial(
            archive.prepare, root=self.root, server=settings, request_timeout=config.limits.request_timeout
        )

    async def add(self, call: Register, at_start: bool) -> Registration:
        """It has no workers yet. A failure leaves no download behind."""
        if call.url.endswith(".war"):
            raise invalid_model(f"{call.url} is a workflow; register it with POST /workflows.")
        path, is_downloaded = await asyncio.to_thread(self.store.obtain, call.url, at_start)
        identity = await asyncio.to_thread(self.store.identity, path)
        try:
            folder, settings = await self.unpack(path, call)
            if message := self._conflict(settings):
                await asyncio.to_thread(disk.remove, folder)
                raise refusal(409, "ConflictStatus", message)
        except ServingError:
            if is_downloaded:
                self.discard_download(str(path), identity)
            raise
        key = self.registry.free_key(settings.name, call.url)
        registration = Registration(key, call, str(path), is_downloaded, at_start, settings, identity)
        self.registry.add(registration)
        await remove_folders(self.link(registration, folder))
        return registration

    async def unpack(self, path: Path, call: Register) -> tuple[Path, ModelSettings]:
        return await asyncio.to_thread(self._prepare, path, call)

    async def remove(self, *registrations: Registration) -> None:
        """Their requests that were accepted are still answered."""
        folders = []
        for registration in registrations:
            self.registry.remove(registration)
            self.apply(registration.name)
            if registration.is_downloaded:
                self.discard_download(registration.path, registration.identity)
            folders += self.link(registration, None)
        await remove_folders(folders)
        for registration in registrations:
            await self._await_leaving(registration.name)

    def discard_download(self, path: str, identity: Identity) -> None:
        """Unless something uses it, or someone has put a file of their own in its place."""
        in_use = {each.path for each in self.registry} | {e.path for e in self.registry.workflows.values()}
        if path not in in_use and self.store.identity(Path(path)) == identity:
            Path(path).unlink(missing_ok=True)

    async def reread(self, registration: Registration) -> None:
        """Unpacks its archive again, as a new revision of its track."""
        path = Path(registration.path)
        identity = await asyncio.to_thread(self.store.identity, path)
        problem = None
        try:
            folder, settings = await self.unpack(path, registration.call)
            rival = self.registry.get(settings.name, settings.version)
            if settings.name != registration.name or rival not in (None, registration):
                await asyncio.to_thread(disk.remove, folder)
                if rival is None:
                    raise invalid_model(f"it now holds the model {settings.name}, not {registration.name}")
                log.info("%s now holds version %s, which is registered already", path, settings.version)
            elif registration in self.registry:
                await remove_folders(self.link(registration, folder))
                if not registration.min_workers or registration.is_awaited:
                    registration.settings = settings
            else:
                await asyncio.to_thread(disk.remove, folder)
        except ServingError as error:
            problem = str(error)
            if not registration.min_workers:  # else its track says so
                log.error("model %r keeps its earlier archive: %s", registration.name, problem)
        registration.is_downloaded &= identity == registration.identity
        registration.identity, registration.by_operator = identity, False
        registration.archive_problem, registration.load_problem = problem, None

    def apply(self, name: str) -> None:
        """Tells the fleet what is registered under this name."""
        versions = self.registry.models.get(name, [])
        # The default version comes first, since `hotserve rollback` acts on the first track.
        versions = sorted(versions, key=lambda each: not each.is_default)
        tracks = {each.key: self._track(each) for each in versions if each.min_workers}
        self.fleet.want(name, tracks, versions[0].key if versions else None)
        self.registry.save()

    def follow(self, state: ModelState) -> None:
        """A swap or a rollback may have brought other settings, or another version."""
        for registration in self.registry.models.get(state.name, ()):
            if (track := track_of(registration, state)) and track.served:
                settings = msgspec.json.decode(track.served.declaration.details, type=ModelSettings)
                registration.is_awaited = False
                if settings != registration.settings:
                    registration.settings = settings
                    self.registry.save()

    def tidy(self) -> None:
        """For the start, when nothing is being unpacked."""
        links = [self._link_path(each) for each in self.registry]
        in_use = {path.name for link in links for path in (link, link.resolve())}
        for entry in self.root.iterdir():
            if entry.name not in in_use:
                disk.remove(entry)

    def link(self, registration: Registration, folder: Path | None) -> list[Path]:
        """Gives the folder that it had, if any, for the caller to remove."""
        link = self._link_path(registration)
        before = [link.resolve()] if link.is_symlink() else []
        if folder is None:
            link.unlink(missing_ok=True)
        else:
            disk.flip(link, folder)
        return before

    async def _await_leaving(self, name: str) -> None:
        """The fleet keeps a track until every wanted one serves, so any that has failed steps aside."""
        state = await self.fleet.settled(name)
        wanted = {each.key: each for each in self.registry.models.get(name, ()) if each.min_workers}
        staying = [track for track in state.tracks if not track.leaving]
        if any(track.key not in wanted for track in staying):
            failed = {track.key for track in staying if track.problem and not track.served}
            tracks = {key: self._track(each) for key, each in wanted.items() if key not in failed}
            self.fleet.want(name, tracks, state.default)
            await self.fleet.settled(name)
            self.apply(name)

    def _conflict(self, settings: ModelSettings) -> str | None:
        if (default := self.registry.get(settings.name, "")) and default.workflow:
            return f"Model {settings.name} is a step of workflow {default.workflow}"
        if self.registry.get(settings.name, settings.version):
            return f"Model version {settings.version} is already registered for model {settings.name}"
        return None

    def _track(self, registration: Registration) -> Track:
        problem = registration.archive_problem
        return Track(
            self._link_path(registration),
            layout.Unusable(problem) if problem else layout,
            partial(self._slots, registration.min_workers, registration.name),
            revision=(registration.identity, msgspec.json.encode(registration.call)),
            origin=Path(registration.path),
            by_operator=registration.by_operator,
            awaited=registration.is_awaited,
        )

    def _slots(self, count: int, name: str, files: ModelFiles) -> Slots:
        config = layout.settings_of(files).config
        gpus = [] if config.device_type.lower() == "cpu" or not self.gpus else config.device_ids or self.gpus
        if not set(gpus) <= set(self.gpus):
            raise EnvironmentFault(f"deviceIds is {gpus}, and the server's cards are {list(self.gpus)}")
        # Models begin on different cards, so that those with one worker do not all share the first.
        offset = int(_digest(name), 16)
        return tuple(
            EngineOptions(gpus[(offset + slot) % len(gpus)] if gpus else None) for slot in range(count)
        )

    def _link_path(self, registration: Registration) -> Path:
        return self.root / _digest(f"{registration.name}\0{registration.key}")


async def remove_folders(folders: Iterable[Path]) -> None:
    for folder in folders:
        await asyncio.to_thread(disk.remove, folder)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
