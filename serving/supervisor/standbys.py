"""Where workers come from: the server's forkers, and each track's standbys."""

import asyncio
from collections.abc import Collection, Coroutine

from serving.channel.control import Prepare
from serving.core.fleet import Slots
from serving.core.options import EngineOptions
from serving.core.spec import ModelFiles
from serving.dialects.table import worker_modules
from serving.engines.catalog import engine_module, engines_for
from serving.supervisor.backoff import Backoff
from serving.supervisor.children import Forker, Preload
from serving.supervisor.workers import WorkerProcess


def preload_for(files: ModelFiles, options: EngineOptions) -> Preload:
    engines = engines_for(files.format, options)[: 1 if files.hosted else None]
    return Preload(
        (*map(engine_module, engines), *worker_modules(files.dialect), *files.imports), files.hosted
    )


class Forkers:
    def __init__(self, shared_memory_fd: int, busy_poll_seconds: float) -> None:
        self._shared_memory_fd = shared_memory_fd
        self._busy_poll_seconds = busy_poll_seconds
        self._forkers: dict[Preload, Forker] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def fork(self, files: ModelFiles, options: EngineOptions) -> WorkerProcess:
        preload = preload_for(files, options)
        if preload not in self._forkers:
            self._forkers[preload] = Forker(preload, self._shared_memory_fd)
        engine = next(iter(engines_for(files.format, options)), None)
        return WorkerProcess(self._forkers[preload], Prepare(engine, options, self._busy_poll_seconds))

    def keep_only(self, preloads: Collection[Preload]) -> None:
        for unused in self._forkers.keys() - preloads:
            self.see_off(self._forkers.pop(unused).close())

    def see_off(self, ending: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(ending)
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        self.keep_only(())
        await asyncio.gather(*self._closing)


class Standbys:
    """A worker for each slot that has its engines imported and its device open, but no model yet."""

    def __init__(self, forkers: Forkers) -> None:
        self.waiting: dict[int, WorkerProcess] = {}
        self._forkers = forkers
        self._after_a_death = Backoff()

    def take(self, slot: int, files: ModelFiles, options: EngineOptions) -> WorkerProcess:
        if standby := self.waiting.pop(slot, None):
            if _suits(standby, files, options) and standby.is_usable:
                self._after_a_death.reset()
                return standby
            self._forkers.see_off(standby.end())
        return self._forkers.fork(files, options)

    def refill(self, files: ModelFiles, slots: Slots) -> None:
        self.dismiss(len(slots))
        for slot, options in enumerate(slots):
            standby = self.waiting.get(slot)
            if standby is None or not _suits(standby, files, options):
                self.waiting[slot] = self.take(slot, files, options)
            elif not standby.is_usable and self._after_a_death.is_due:
                self._after_a_death.postpone()
                self.waiting[slot] = self.take(slot, files, options)

    def dismiss(self, first_slot: int = 0) -> None:
        for slot in [slot for slot in self.waiting if slot >= first_slot]:
            self._forkers.see_off(self.waiting.pop(slot).end())

    @property
    def pids(self) -> list[int]:
        return [worker.process.pid for worker in self.waiting.values() if worker.process and worker.is_usable]


def _suits(standby: WorkerProcess, files: ModelFiles, options: EngineOptions) -> bool:
    return standby.prepare.options == options and standby.forker.preload == preload_for(files, options)
