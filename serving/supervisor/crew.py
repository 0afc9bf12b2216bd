"""A track's workers, each followed from its fork to its exit."""

import asyncio
import hashlib
import itertools
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from serving.channel.control import Checks, Failed, Load, Plan, Target, Vetted
from serving.core.config import ServerConfig
from serving.core.declaration import Served
from serving.core.options import EngineOptions
from serving.supervisor.children import Preload
from serving.supervisor.journal import Journal
from serving.supervisor.memory import Memory
from serving.supervisor.reconcile import State
from serving.supervisor.replica import Replica
from serving.supervisor.samples import Samples
from serving.supervisor.standbys import Forkers, Standbys
from serving.supervisor.store import Version

_CLOSE_SECONDS = 4.0  # for hosted code, when the server stops


@dataclass(frozen=True)
class Commons:
    """What all of a server's keepers share."""

    config: ServerConfig
    devices: list[str]  # the names of its cards
    forkers: Forkers
    gateway_addresses: Sequence[str]
    loads: asyncio.Semaphore
    tasks: asyncio.TaskGroup
    wake: Callable[[], None]
    journal: Journal

    @property
    def scratch(self) -> Path:
        return Path(self.config.state_folder, "scratch")

    def state_path(self, kind: str, name: str) -> Path:
        return Path(self.config.state_folder, kind, hashlib.sha256(os.fsencode(name)).hexdigest()[:16])


class CrewOwner(Protocol):
    def accept(self, replica: Replica, vetted: Vetted) -> bool: ...

    def load_failed(self, replica: Replica, failure: Failed) -> None: ...

    def lost(self, replica: Replica, ending: str) -> None: ...

    def exited(self) -> None: ...


class Crew:
    def __init__(self, model: str, commons: Commons, memory: Memory, owner: CrewOwner) -> None:
        self.replicas: dict[int, Replica] = {}
        self.standbys = Standbys(commons.forkers)
        self.plans: dict[int, Plan] = {}  # by slot: the last that was settled, whatever its version
        self._model = model
        self._commons = commons
        self._memory = memory
        self._owner = owner
        self._ids = itertools.count()
        self._served: dict[str, Served] = {}  # outlasts a version's last worker, while it is being replaced
        self._unrouted: list[Replica] = []

    def __iter__(self) -> Iterator[Replica]:
        return iter(list(self.replicas.values()))

    def of(self, version: Version | None, *states: State) -> list[Replica]:
        return [replica for replica in self if replica.version == version and replica.state in states]

    def live(self, slot: int | None = None) -> list[Replica]:
        return [replica for replica in self if replica.state is State.LIVE and slot in (None, replica.slot)]

    @property
    def preloads(self) -> set[Preload]:
        workers = [*(replica.worker for replica in self), *self.standbys.waiting.values()]
        return {worker.forker.preload for worker in workers}

    def served(self, version: Version | None) -> Served | None:
        return self._served.get(version.digest) if version else None

    def target(self, version: Version, weight: float, state: State) -> Target:
        """For the routes, so its workers may hold requests from now on."""
        replicas = self.of(version, state)
        for replica in replicas:
            replica.was_routed = True
        return Target(self._served[version.digest], weight, tuple(each.worker.address for each in replicas))

    def start(
        self,
        slot: int,
        options: EngineOptions,
        version: Version,
        origin: Path,
        samples: Samples,
        checks: Checks | None,
        cautious: bool,
    ) -> None:
        commons = self._commons
        worker = self.standbys.take(slot, version.files, options)
        replica = Replica(
            next(self._ids), slot, options, version, worker, samples.real, samples.arrivals, cautious
        )
        self.replicas[replica.id] = replica
        remembered = self._memory.plan(version.digest, options)
        order = Load(
            model=self._model,
            folder=str(version.folder),
            files=version.files,
            address=worker.address,
            origin=str(origin).encode(errors="replace").decode(),
            scratch=str(commons.scratch / secrets.token_hex(8)),
            gateway=commons.gateway_addresses[replica.id % len(commons.gateway_addresses)],
            slot=slot,
            samples=[sample.recording for sample in samples.real] or samples.synthetic,
            samples_are_real=bool(samples.real),
            checks=checks,
            suggested=remembered or self.plans.get(slot),
            trust_suggested=remembered is not None,
            cautious=cautious,
        )
        commons.tasks.create_task(self._accompany(replica, order))

    def retire(self, replicas: Sequence[Replica]) -> None:
        for replica in replicas:
            replica.state = State.DRAINING
            if replica.was_routed:
                self._unrouted.append(replica)
            else:
                replica.worker.kill()

    def take_unrouted(self) -> Callable[[], None]:
        """Returns what to do once the gateways have routes that were made after this call."""
        replicas, self._unrouted = self._unrouted, []

        def drain() -> None:
            for replica in replicas:
                self._commons.tasks.create_task(
                    replica.worker.retire(self._commons.config.limits.request_timeout)
                )

        return drain

    def forget_all_but(self, digests: set[str]) -> None:
        self._served = {digest: served for digest, served in self._served.items() if digest in digests}

    async def close(self) -> None:
        self.standbys.dismiss()
        await asyncio.gather(
            *(
                each.worker.retire(_CLOSE_SECONDS)
                if each.was_routed and each.version.files.hosted
                else each.worker.end()
                for each in self
            )
        )

    async def _accompany(self, replica: Replica, order: Load) -> None:
        limits, version = self._commons.config.limits, replica.version
        async with self._commons.loads:
            outcome = await replica.worker.load(order, version.files.load_timeout or limits.load_timeout)
        if replica.state is State.LOADING:
            if isinstance(outcome, Failed):
                outcome.reason = outcome.reason.replace(order.folder, order.origin)
                self._owner.load_failed(replica, outcome)
            elif self._owner.accept(replica, outcome):
                replica.state = State.VETTED
                self._served[version.digest] = Served(
                    version.digest, version.files.label, outcome.declaration
                )
                self._commons.wake()
                run_timeout = outcome.declaration.run_timeout or limits.run_timeout
                ending = await replica.worker.watch(outcome.plan.lanes, run_timeout)
                if replica.state in (State.VETTED, State.LIVE):
                    self._owner.lost(replica, ending)
        replica.state = State.DRAINING
        self._commons.wake()
        await replica.worker.end()
        if version.files.hosted:
            await asyncio.to_thread(shutil.rmtree, order.scratch, ignore_errors=True)
        del self.replicas[replica.id]
        self._owner.exited()
