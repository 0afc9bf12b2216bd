"""What the supervisor tells: the status, the metrics and the status page's data."""

import asyncio
import contextlib
import os
import time
from collections import Counter

import msgspec
from msgspec.structs import replace

from monitor.report import Report
from serving.channel.control import ASK_ALL_METRICS, ASK_METRICS, ASK_PAGE
from serving.core.config import Listener, ServerConfig
from serving.core.counters import total
from serving.core.errors import StartupError
from serving.core.observation import METRICS_ROLE, USUAL_METRICS_PORT
from serving.supervisor.describe import find_monitor, graph_status, model_status
from serving.supervisor.fleet import ServerFleet
from serving.supervisor.gateways import Gateways
from serving.supervisor.gpus import read_gpus
from serving.supervisor.metrics import Readings, render
from serving.supervisor.status import ServerStatus
from serving.supervisor.timeline import Timeline

QUESTIONS = (ASK_METRICS, ASK_ALL_METRICS, ASK_PAGE)

_PATIENCE_SECONDS = 2.0  # a mount or a gateway that hangs must not take the status with it
_SAMPLE_SECONDS = 1.0


def with_metrics_listener(config: ServerConfig) -> ServerConfig:
    """For a dialect that has none of its own. Raises `StartupError`."""
    host, port = config.observation.metrics_host, config.observation.metrics_port or config.metrics_port
    if host is None and port is None:
        return config
    listener = Listener(METRICS_ROLE, host or "127.0.0.1", port or USUAL_METRICS_PORT, ("paddle",))
    if any(other.port == listener.port for other in config.listeners):
        raise StartupError(f"the metrics need a port of their own, and {listener.port} is for predictions")
    return replace(config, listeners=(*config.listeners, listener))


class Reporter:
    def __init__(self, config: ServerConfig, fleet: ServerFleet, gateways: Gateways, stop: asyncio.Event):
        self._config = config
        self._fleet = fleet
        self._gateways = gateways
        self._stop = stop
        self._started_at = time.time()
        self._timeline = Timeline()
        self._monitors: asyncio.Task[dict[str, Report | None]] | None = None
        self._turn = asyncio.Lock()

    async def run(self) -> None:
        has_port = any(listener.role == METRICS_ROLE for listener in self._config.listeners)
        while has_port and self._config.observation.status_page:
            await asyncio.sleep(_SAMPLE_SECONDS)
            await self._collect_counters()
            self._timeline.sample({name: model.total for name, model in self._fleet.models.items()})

    async def status(self) -> ServerStatus:
        await self._collect_counters()
        gpus = await asyncio.to_thread(read_gpus, self._config.gpus)
        fleet = self._fleet
        models = [*map(graph_status, fleet.graphs.values()), *map(model_status, fleet.keepers)]
        monitors = await self._read_monitors({model.folder for model in models})
        for model in models:
            model.monitor = monitors.get(model.folder)
        return ServerStatus(os.getpid(), self._config.port, self._gateways.pids, models, gpus, fleet.counters)

    async def answer(self, question: bytes) -> bytes:
        async with self._turn:  # so that a flood of scrapes takes one thread, and no swap waits for it
            readings = await self._readings()
            if question == ASK_PAGE:
                return msgspec.json.encode(self._page(readings))
            names = self._config.metric_names if question == ASK_ALL_METRICS else None
            # Copies, since the counting goes on while the thread reads.
            readings.totals = {name: total([own]) for name, own in readings.totals.items()}
            readings.status.counters = total([readings.status.counters])
            return await asyncio.to_thread(render, readings, names)

    async def _readings(self) -> Readings:
        status, fleet = await self.status(), self._fleet
        wanted = {*fleet.graphs, *(name for name, model in fleet.models.items() if model.wanted_keepers)}
        status.models = [track for track in status.models if track.name in wanted]  # the rest are unloading
        pending: Counter[str] = Counter()
        for (name, _, _), count in self._gateways.pending:
            pending[name] += count
        return Readings(
            status,
            self._started_at,
            self._stop.is_set(),
            self._gateways.restarts,
            {name: model.total for name, model in fleet.models.items()} | {"": fleet.strays},
            pending,
            dict(fleet.journal.counts),
        )

    def _page(self, readings: Readings) -> dict[str, object]:
        return {
            "now": time.time(),
            "dialect": self._config.dialect,
            "started_at": readings.started_at,
            "state": "stopping" if readings.is_stopping else "ready" if readings.is_ready else "not ready",
            "status": readings.status,
            "models": [
                {
                    "name": name,
                    "ready": is_ready,
                    "succeeded": readings.totals[name].succeeded,
                    "failed": readings.totals[name].failed,
                    "pending": readings.pending.get(name, 0),
                    "swaps": readings.happenings.get((name, "swap"), 0),
                }
                for name, is_ready in readings.model_readiness.items()
            ],
            "moments": list(self._timeline.moments),
            "marks": list(self._fleet.journal.marks),
        }

    async def _collect_counters(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._gateways.collect_counters(), _PATIENCE_SECONDS)

    async def _read_monitors(self, folders: set[str]) -> dict[str, Report | None]:
        """One reading at a time, or scrapes would leave every thread stuck in the same mount."""
        if self._monitors is None or self._monitors.done():
            reading = asyncio.to_thread(lambda: {folder: find_monitor(folder) for folder in folders})
            self._monitors = asyncio.create_task(reading)
        done, _ = await asyncio.wait([self._monitors], timeout=_PATIENCE_SECONDS)
        return done.pop().result() if done else {}
