"""The Triton dialect's part of the supervisor: the start, readiness, and the repository calls."""

import asyncio
import itertools
import logging
import shutil
import time
from pathlib import Path

from msgspec.structs import replace

from serving.core.config import ServerConfig
from serving.core.errors import InvalidRequest, NotFound, ServingError, StartupError, Unavailable, quote
from serving.core.fleet import Fleet, ModelState
from serving.dialects.triton import overrides, startup
from serving.dialects.triton.polling import Poller
from serving.dialects.triton.questions import (
    Index,
    IndexEntry,
    Load,
    Notice,
    NotReady,
    Reports,
    Shared,
    Unload,
    encode,
    read_question,
)
from serving.dialects.triton.repository import Repository
from serving.dialects.triton.settings import read_settings
from serving.dialects.triton.shared_state import SharedState
from serving.dialects.triton.survey import EMPTY, list_models, survey_with_steps

log = logging.getLogger(__name__)

_REVIEW_SECONDS = 0.25


class RepositoryManager:
    def __init__(self, config: ServerConfig, fleet: Fleet) -> None:
        self._config = config
        self._settings = read_settings(config)
        self._fleet = fleet
        self._roots = [Path(root) for root in self._settings.repositories]
        self._repository = Repository(fleet, self._settings.options)
        self._poller = Poller(self._settings, self._repository)
        self._shared = SharedState()
        self._notice = Notice()
        self._announced: Notice | None = None
        self._announcing = asyncio.Lock()
        self._first_models: list[str] = []
        self._has_started = False
        self._failed: set[str] = set()
        self._staged: dict[str, Path] = {}  # the folder that stands in for a model's own
        self._stagings = itertools.count()

    async def start(self) -> None:
        settings = self._settings
        if settings.idle_flags:
            log.warning("these flags have no effect here: %s", ", ".join(settings.idle_flags))
        places, blank = await asyncio.to_thread(list_models, self._roots)
        for root, problem in blank.items():
            if problem != EMPTY and settings.exit_on_error:
                raise StartupError(f"the repository {root} {problem}")
            log.warning("the repository %s %s", root, problem)
        names = list(places)
        if settings.control_mode == "explicit" and settings.startup_models != ("*",):
            names = list(dict.fromkeys(settings.startup_models))
        for name in (name for name in names if name not in places):
            if settings.exit_on_error:
                raise StartupError(f"--load-model={name}: no repository holds that model")
            log.error("--load-model=%s: no repository holds that model", name)
        wanted = {name: places[name] for name in names if name in places}
        surveys = await asyncio.to_thread(survey_with_steps, wanted, places, settings.options)
        for name, found in surveys.items():
            self._repository.serve(name, found, awaited=True, as_a_step=name not in wanted)
        self._first_models = list(surveys)

    async def run(self) -> None:
        await asyncio.gather(self._watch_health(), self._poller.run())

    async def answer(self, question: bytes) -> bytes:
        match read_question(question):
            case Index(ready):
                return encode([entry for entry in await self._index() if entry.state == "READY" or not ready])
            case Reports():
                return encode(await self._fleet.reports())
            case Shared(body):
                answer, shared = self._shared.answer(body)
                await self._announce(replace(self._notice, shared=shared))
                return answer
            case NotReady() as word:
                kept = [
                    old
                    for old in self._notice.not_ready
                    if old.until > time.monotonic() and replace(old, until=word.until) != word
                ]
                await self._announce(replace(self._notice, not_ready=(*kept, word)))
            case Load() | Unload() as call:
                await self._control(call)
        return b""

    # Readiness

    async def _watch_health(self) -> None:
        states = await asyncio.gather(*map(self._fleet.settled, self._first_models))
        startup.log_models(self._repository.index((), states))
        failed = [state.name for state in states if not _is_whole(state)]
        if failed and self._settings.exit_on_error:
            names = ", ".join(map(repr, failed))
            raise StartupError(f"failed to load {names}; --exit-on-error=false serves the other models")
        self._has_started = True
        is_at_rest = await self._review()
        startup.log_services(self._config)
        while True:
            await asyncio.sleep(_REVIEW_SECONDS)
            if self._repository.has_news or not is_at_rest:
                self._repository.has_news = False
                is_at_rest = await self._review()

    async def _review(self) -> bool:
        """True if the verdict cannot change unless a model is loaded or unloaded."""
        states = await self._fleet.overview()
        self._failed = {state.name for state in states if _has_failed(state, state.name in self._failed)}
        healthy = self._has_started and not self._failed
        await self._announce(replace(self._notice, healthy=healthy))
        return healthy and all(map(_is_whole, states))

    async def _announce(self, notice: Notice) -> None:
        """Returns once the gateways have it, even if an equal one is still on its way."""
        self._notice = notice
        async with self._announcing:
            if self._announced != self._notice:
                self._announced = self._notice
                await self._fleet.announce(encode(self._notice))

    # Calls

    async def _index(self) -> list[IndexEntry]:
        places, _ = await asyncio.to_thread(list_models, self._roots)
        return self._repository.index(places, await self._fleet.overview())

    async def _control(self, call: Load | Unload) -> None:
        if self._settings.control_mode != "explicit":
            raise Unavailable("explicit model load / unload is not allowed: see --model-control-mode")
        try:
            await (self._load(call) if isinstance(call, Load) else self._unload(call))
        except ServingError as error:
            raise type(error)(f"failed to load {quote(call.name)}: {error}") from None
        finally:
            await self._review()

    async def _load(self, call: Load) -> None:
        name, is_upload = call.name, overrides.has_files(call.parameters)
        # A client's name is looked up, and never made into a path of the repository.
        listed, _ = await asyncio.to_thread(list_models, self._roots)
        places = listed.get(name, [])
        if not (places or is_upload):
            raise NotFound("no repository holds that model")
        origin = staged = None
        if call.parameters and (is_upload or len(places) == 1):
            staged = await self._stage(call, None if is_upload else places[0])
            origin, places = Path(name) if is_upload else places[0], [staged]
        # A step that a load call has overridden stays as it is.
        steps = {step: folders for step, folders in listed.items() if step not in self._staged}
        surveys = await asyncio.to_thread(survey_with_steps, {name: places}, steps, self._settings.options)
        for each, found in surveys.items():
            self._repository.serve(
                each, found, origin if each == name else None, called=True, as_a_step=each != name
            )
        await self._replace_staged(name, staged)
        tracks = [track for track in (await self._fleet.settled(name)).tracks if not track.leaving]
        if problems := [track.problem for track in tracks if track.problem]:
            raise InvalidRequest("; ".join(dict.fromkeys(problems)))
        if not tracks:
            raise Unavailable("it was unloaded meanwhile")

    async def _unload(self, call: Unload) -> None:
        for name in self._repository.unload(call.name, call.parameters.get("unload_dependents") is True):
            await self._replace_staged(name, None)
            await self._fleet.settled(name)

    async def _stage(self, call: Load, source: Path | None) -> Path:
        if call.name in ("", ".", "..") or "/" in call.name or not call.name.isprintable():
            raise InvalidRequest("that is no name for a model")
        folder = Path(self._config.state_folder, "scratch", f"load-{next(self._stagings)}", call.name)
        try:
            try:
                await asyncio.to_thread(overrides.stage, folder, source, call.parameters, self._settings)
            except OSError as error:
                raise InvalidRequest(f"its files cannot be stored: {error.strerror}") from None
        except ServingError:
            await asyncio.to_thread(shutil.rmtree, folder.parent, ignore_errors=True)
            raise
        return folder

    async def _replace_staged(self, name: str, folder: Path | None) -> None:
        old = self._staged.pop(name, None)
        if folder is not None:
            self._staged[name] = folder
        if old is not None:
            await asyncio.to_thread(shutil.rmtree, old.parent, ignore_errors=True)


def _is_whole(state: ModelState) -> bool:
    return all(track.served or track.leaving for track in state.tracks)


def _has_failed(state: ModelState, had_failed: bool) -> bool:
    """It should serve, and no version does. A load that is under way neither fails it nor mends it."""
    tracks = [track for track in state.tracks if not track.leaving]
    return not any(track.served for track in tracks) and any(track.problem or had_failed for track in tracks)


def manager(config: ServerConfig, fleet: Fleet) -> RepositoryManager:
    return RepositoryManager(config, fleet)
