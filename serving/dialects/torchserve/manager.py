"""Loads the start-up models, follows the store, and answers the gateways' questions."""

import asyncio
import logging
from pathlib import Path

import msgspec

from serving.core.config import ServerConfig
from serving.core.errors import InvalidRequest, StartupError
from serving.core.fleet import Fleet, ModelState, TrackState
from serving.dialects.torchserve import messages
from serving.dialects.torchserve.catalog import Catalog, track_of
from serving.dialects.torchserve.describe import describe, describe_workflow, list_models, list_workflows
from serving.dialects.torchserve.errors import failure
from serving.dialects.torchserve.keys import EXPIRING, as_document, new_key, write_key_file
from serving.dialects.torchserve.messages import WORKFLOWS, Answer, AnyQuestion, Notice
from serving.dialects.torchserve.metrics import Metrics
from serving.dialects.torchserve.operations import Operations
from serving.dialects.torchserve.registry import Registration
from serving.dialects.torchserve.settings import read_settings
from serving.dialects.torchserve.startup import load_at_start
from serving.dialects.torchserve.watching import POLL_SECONDS, follow_stores
from serving.dialects.torchserve.workflows import Workflows
from serving.machine import notify_ready

log = logging.getLogger(__name__)

_read_question = msgspec.msgpack.Decoder(AnyQuestion).decode


class StoreManager:
    def __init__(self, config: ServerConfig, fleet: Fleet) -> None:
        self._settings = read_settings(config)
        self._properties = self._settings.properties
        self._fleet = fleet
        self._catalog = Catalog(config, self._settings, fleet)
        self._registry = self._catalog.registry
        self._operations = Operations(self._catalog)
        self._workflows = Workflows(self._catalog)
        self._metrics = Metrics(not self._properties.disable_system_metrics, config.gpus)
        self._notice = Notice()
        self._key_file = Path(self._settings.key_file)
        self._has_gateway = asyncio.Event()

    async def start(self) -> None:
        if self._settings.ignored:
            log.warning("these settings are not honoured: %s", ", ".join(self._settings.ignored))
        await load_at_start(self._catalog, self._workflows)
        if not self._properties.disable_token_authorization:
            minutes = self._properties.token_expiration_min
            self._notice.keys = {kind: new_key(minutes) for kind in EXPIRING} | {"API": new_key()}
            try:
                write_key_file(self._key_file, self._notice.keys)
            except OSError as error:
                advice = "start in a writable folder, or with --disable-token-auth"
                raise StartupError(f"cannot write {self._key_file}: {error.strerror}; {advice}") from None
            log.info("calls need a key from %s (--disable-token-auth lifts that)", self._key_file)
        names = {each.name for each in self._registry if each.at_start}
        self._notice.only_model = names.pop() if len(names) == 1 else ""
        await self._announce()

    async def run(self) -> None:
        try:
            await self._await_first_versions()
            await asyncio.gather(follow_stores(self._catalog, self._workflows), self._follow_fleet())
        finally:
            if self._notice.keys:
                self._key_file.unlink(missing_ok=True)

    async def answer(self, question: bytes) -> bytes:
        return msgspec.msgpack.encode(await self._answer(_read_question(question)))

    async def _answer(self, call: AnyQuestion) -> Answer:
        match call:
            case messages.Register():
                return await self._operations.register(call)
            case messages.Scale():
                return await self._operations.scale(call)
            case messages.SetDefault():
                return await self._operations.set_default(call)
            case messages.Unregister():
                return await self._operations.unregister(call)
            case messages.RegisterWorkflow():
                return await self._workflows.register(call)
            case messages.UnregisterWorkflow():
                return await self._workflows.unregister(call.workflow_name)
            case messages.ListWorkflows():
                return Answer(list_workflows(self._registry, call))
            case messages.DescribeWorkflow():
                workflow = self._registry.find_workflow(call.workflow_name)
                return Answer(describe_workflow(workflow, await self._look()))
            case messages.Wake() if call.model_name.startswith(WORKFLOWS):
                return await self._workflows.wake(call.model_name.removeprefix(WORKFLOWS))
            case messages.Wake():
                return await self._operations.wake(call)
            case messages.List():
                return Answer(list_models(self._registry, call))
            case messages.Describe():
                return Answer(describe(self._catalog, call, await self._look()))
            case messages.RenewKey():
                return await self._renew_key(call.type)
            case messages.Scrape():
                return Answer(self._metrics.page(await self._fleet.reports(), call.names))
            case messages.Tally():
                self._has_gateway.set()
                self._metrics.count(call)
                return Answer()

    async def _await_first_versions(self) -> None:
        awaited = [each for each in self._registry if each.min_workers]
        tracks = [track_of(each, await self._fleet.settled(each.name)) for each in awaited]
        failed = [each for each, track in zip(awaited, tracks, strict=True) if track and not track.served]
        if self._settings.at_start and failed and len(failed) == len(awaited):
            raise StartupError("none of the models could be loaded")
        await self._has_gateway.wait()
        await self._look()  # which a gateway answers only once all of its ports are open
        without = f", without {', '.join(each.name for each in failed)}" if failed else ""
        log.log(logging.ERROR if failed else logging.INFO, "Model server started%s", without)
        notify_ready()

    async def _follow_fleet(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self._look()

    async def _look(self) -> list[ModelState]:
        overview, is_healthy = await self._fleet.overview(), True
        for state in overview:
            self._catalog.follow(state)
            if (default := self._registry.get(state.name, "")) and (track := track_of(default, state)):
                is_healthy &= not _has_failed(default, track)
        if is_healthy != self._notice.is_healthy:
            self._notice.is_healthy = is_healthy
            await self._announce()
        return overview

    async def _renew_key(self, kind: str) -> Answer:
        if kind not in EXPIRING:
            raise InvalidRequest("Parameter type must be inference or management.")
        keys = self._notice.keys | {kind: new_key(self._properties.token_expiration_min)}
        try:
            write_key_file(self._key_file, keys)
        except OSError as error:
            raise failure(f"The key file could not be written: {error}") from None
        self._notice.keys = keys
        await self._announce()
        return Answer(as_document(kind, keys[kind]))

    async def _announce(self) -> None:
        await self._fleet.announce(msgspec.msgpack.encode(self._notice))


def _has_failed(registration: Registration, track: TrackState) -> bool:
    """Probes restart a server for this, so neither a load nor a call's failed attempt at one counts."""
    is_relied_on = track.served or (registration.is_awaited and not registration.workflow)
    has_workers = any(worker.state in ("live", "loading") for worker in track.workers)
    return bool(is_relied_on and track.problem and not has_workers)


def manager(config: ServerConfig, fleet: Fleet) -> StoreManager:
    return StoreManager(config, fleet)
