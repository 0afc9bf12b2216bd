"""The management calls that change what is served."""

import asyncio
import logging
from collections.abc import Coroutine

from serving.core.errors import InvalidRequest, ServingError
from serving.dialects.torchserve.catalog import Catalog, track_of
from serving.dialects.torchserve.errors import failure, no_worker, refusal
from serving.dialects.torchserve.messages import (
    MAX_WORKERS,
    Answer,
    Register,
    Scale,
    SetDefault,
    Unregister,
    Wake,
    check_source,
)
from serving.dialects.torchserve.registry import Registration

log = logging.getLogger(__name__)

_ACCEPTED = Answer("Processing worker updates...", 202)


class Operations:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._registry = catalog.registry
        self._unawaited: set[asyncio.Task[None]] = set()

    async def register(self, call: Register) -> Answer:
        check_source(call)
        _check_count(call.initial_workers)
        registration = await self._catalog.add(call, at_start=False)
        registration.configure_workers(self._catalog.settings.properties.default_workers_per_model)
        registration.by_operator = True
        self._catalog.apply(registration.name)
        sentence = (
            f'Model "{registration.name}" Version: {registration.version} '
            f"registered with {registration.min_workers} initial workers"
        )
        if not registration.min_workers:
            return Answer(f"{sentence}. Use scale workers API to add workers for the model.")
        if not call.synchronous:
            return self._in_background(self._await_workers(registration))
        try:
            await self._await_workers(registration)
        except ServingError:
            if registration in self._registry:  # so that the same call works once the archive is mended
                await self._catalog.remove(registration)
            raise
        return Answer(sentence)

    async def scale(self, call: Scale) -> Answer:
        most = call.min_worker if call.max_worker is None else call.max_worker
        if most < call.min_worker:
            raise InvalidRequest("max_worker cannot be less than min_worker.")
        _check_count(call.min_worker)
        registration = self._registry.find(call.model_name, call.model_version)
        registration.is_lazy = False
        self._set_workers(registration, call.min_worker, most)
        if not call.synchronous:
            return self._in_background(self._await_workers(registration))
        await self._await_workers(registration)
        version = f", version: {call.model_version}" if call.model_version else ""
        return Answer(f"Workers scaled to {call.min_worker} for model: {call.model_name}{version}")

    async def set_default(self, call: SetDefault) -> Answer:
        """Requests move only to a version that serves, so one without workers gets them first."""
        name, version = call.model_name, call.model_version
        if name in self._registry.models and not self._registry.get(name, version):
            message = f"Model version {version} does not exist for model {name}"
            raise refusal(404, "ModelVersionNotFound", message)
        registration, before = self._registry.find(name, version), self._registry.find(name, "")
        if before.min_workers and not registration.min_workers:
            self._set_workers(registration, before.min_workers, before.max_workers)
        await self._await_workers(registration)
        self._registry.make_default(self._registry.find(name, version))
        self._catalog.apply(name)
        await self._catalog.fleet.settled(name)
        return Answer(f'Default version successfully updated for model "{name}" to "{version}"')

    async def unregister(self, call: Unregister) -> Answer:
        registration = self._registry.find(call.model_name, call.model_version)
        if registration.workflow:
            message = (
                f"Model {call.model_name} is a step of workflow {registration.workflow}; unregister that."
            )
            raise refusal(403, "InvalidModelVersion", message)
        if registration.is_default and len(self._registry.models[call.model_name]) > 1:
            message = f"Cannot remove default version for model {call.model_name}"
            raise refusal(403, "InvalidModelVersion", message)
        await self._catalog.remove(registration)
        return Answer(f'Model "{call.model_name}" unregistered')

    async def wake(self, call: Wake) -> Answer:
        registration = self._registry.find(call.model_name, call.model_version)
        if registration.is_lazy and not (registration.min_workers or registration.load_problem):
            self._set_workers(registration, 1, 1)
        try:
            await self._await_workers(registration)
        except ServingError:  # the cause is in the log, and is not for every client's eyes
            raise no_worker(call.model_name, call.model_version) from None
        return Answer()

    def _set_workers(self, registration: Registration, least: int, most: int) -> None:
        if not registration.min_workers:  # what was unpacked before is better than nothing
            registration.archive_problem = registration.load_problem = None
        registration.min_workers, registration.max_workers = least, most
        self._catalog.apply(registration.name)

    async def _await_workers(self, registration: Registration) -> None:
        """Raises `ServingError` if they cannot start."""
        state = await self._catalog.fleet.settled(registration.name)
        self._catalog.follow(state)
        problem = registration.load_problem
        if (track := track_of(registration, state)) and registration.min_workers:
            live = sum(each.state == "live" for each in track.workers)
            problem = track.problem if live < registration.min_workers else None
            if problem and not (track.served or registration.is_awaited or registration.workflow):
                # A track that never serves would keep the model's unregistered versions from leaving.
                self._set_workers(registration, 0, 0)
                registration.load_problem = problem
        if problem:
            subject = f"model {registration.name} version: {registration.version}"
            raise failure(f"Failed to start workers for {subject}: {problem}")

    def _in_background(self, work: Coroutine[None, None, None]) -> Answer:
        task = asyncio.create_task(work)
        self._unawaited.add(task)
        task.add_done_callback(self._finished)
        return _ACCEPTED

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._unawaited.remove(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("%s", error)


def _check_count(workers: int) -> None:
    if not 0 <= workers <= MAX_WORKERS:
        raise InvalidRequest(f"A version can have from 0 to {MAX_WORKERS} workers.")
