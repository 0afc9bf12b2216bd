"""All of a server's models. One loop reconciles them, so one update of the routes can switch several."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Mapping

from serving.channel.control import Doubt, Sample, TallyKey
from serving.core.config import ServerConfig
from serving.core.counters import Counters
from serving.core.fleet import ModelState, Track, WantedGraph, WorkerReport
from serving.supervisor.crew import Commons
from serving.supervisor.describe import graph_state, track_state
from serving.supervisor.gateways import Gateways
from serving.supervisor.gpus import read_gpus
from serving.supervisor.graph_keeper import GraphKeeper
from serving.supervisor.groups import Group, find_groups
from serving.supervisor.journal import Journal
from serving.supervisor.keeper import Keeper
from serving.supervisor.model import Model
from serving.supervisor.standbys import Forkers
from serving.supervisor.waiting import wait_at_most

_TICK_SECONDS = 0.25  # for backoffs, probations and samples; everything else wakes the loop itself
_LOADS_AT_ONCE = 8


class ServerFleet:
    def __init__(
        self, config: ServerConfig, gateways: Gateways, forkers: Forkers, tasks: asyncio.TaskGroup
    ) -> None:
        self.models: dict[str, Model] = {}
        self.graphs: dict[str, GraphKeeper] = {}
        self.counters = Counters()
        self.strays = Counters()  # of requests for no known model
        self.journal = Journal()
        self._gateways = gateways
        self._changed = asyncio.Event()
        self._commons = Commons(
            config,
            [gpu.name for gpu in read_gpus(config.gpus)],
            forkers,
            gateways.inner_addresses,
            asyncio.Semaphore(_LOADS_AT_ONCE),
            tasks,
            self._changed.set,
            self.journal,
        )
        self._waiters: list[tuple[Callable[[], bool], asyncio.Future[None]]] = []

    @property
    def keepers(self) -> list[Keeper]:
        return [keeper for model in self.models.values() for keeper in model.keepers.values()]

    def groups(self) -> list[Group]:
        return list(find_groups(self.models, self.graphs))

    async def run(self) -> None:
        while True:
            await self.reconcile()
            await wait_at_most(self._changed, _TICK_SECONDS)

    async def reconcile(self) -> None:
        self._changed.clear()
        groups = self.groups()
        grouped = {name for group in groups for name in group.models}
        for keeper in self.keepers:
            if keeper.name not in grouped:
                keeper.stand_alone()
        for group in groups:
            group.decide()
        sequels = [sequel for model in self.models.values() for sequel in model.reconcile()]
        sequels += [sequel for group in groups for sequel in group.update_graphs()]
        # Judged before the routes go out, and told after, so that a waiter finds the gateways up to date.
        content = [waiter for condition, waiter in self._waiters if condition()]
        routes = {name: own for name, model in self.models.items() if (own := model.routes())}
        routes |= {name: own for name, graph in self.graphs.items() if (own := graph.routes())}
        self._commons.forkers.keep_only({each for keeper in self.keepers for each in keeper.crew.preloads})
        await self._gateways.set_routes(routes)
        self.journal.follow(routes)
        for sequel in sequels:
            sequel()
        for waiter in content:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters = [entry for entry in self._waiters if not entry[1].done()]

    async def until(self, condition: Callable[[], bool]) -> None:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append((condition, waiter))
        self._changed.set()
        await waiter

    async def close(self) -> None:
        for keeper in self.keepers:
            keeper.reading.cancel()
            keeper.leave()
        crews = [keeper.crew for keeper in self.keepers]
        for crew in crews:
            crew.retire(list(crew))
        await asyncio.gather(*(crew.close() for crew in crews), self._commons.forkers.close())

    # For a dialect's manager

    def want(self, model: str, tracks: Mapping[str, Track], default: str | None) -> None:
        if tracks and model not in self.models:
            self.models[model] = Model(model, self._commons)
        if model in self.models:
            self.models[model].want(tracks, default)
            self._changed.set()

    def want_graph(self, model: str, graph: WantedGraph | None) -> None:
        path = self._commons.state_path("graphs", model).with_suffix(".json")
        if graph is None:
            if model in self.graphs:
                (group,) = (group for group in self.groups() if model in group.graphs)
                for keeper in group.keepers:
                    keeper.verdicts.lift("misfit")  # it may have been this graph that they did not fit
                del self.graphs[model]
                with contextlib.suppress(OSError):
                    path.unlink()
        elif model in self.graphs:
            self.graphs[model].follow(graph)
        else:
            keep_versions = self._commons.config.policy.keep_versions
            self.graphs[model] = GraphKeeper(model, graph, path, keep_versions, self.journal)
            self.models.setdefault(model, Model(model, self._commons))  # for its counters
        self._changed.set()

    async def settled(self, model: str) -> ModelState:
        if model not in self.models:
            return ModelState(model, None, [], {}, {})
        await self.until(
            lambda: (
                self.models[model].is_settled
                and all(group.is_settled for group in self.groups() if model in group.models)
            )
        )
        return self._state(self.models[model])

    async def overview(self) -> list[ModelState]:
        await self._gateways.collect_counters()
        return [self._state(model) for model in self.models.values()]

    async def reports(self) -> list[WorkerReport]:
        hosts = [(k.name, live) for k in self.keepers for live in k.crew.live() if live.version.files.hosted]
        reports = await asyncio.gather(*(live.worker.report() for _, live in hosts))
        return [
            WorkerReport(name, live.version.files.label, live.pid or 0, report)
            for (name, live), report in zip(hosts, reports, strict=True)
        ]

    async def announce(self, notice: bytes) -> None:
        await self._gateways.announce(notice)

    def _state(self, model: Model) -> ModelState:
        pending: Counter[str] = Counter()
        for (name, label, _), count in self._gateways.pending:
            if name == model.name:
                pending[label] += count
        tracks = [track_state(key, keeper) for key, keeper in model.keepers.items()]
        if graph := self.graphs.get(model.name):
            return ModelState(model.name, "", [graph_state(graph)], dict(model.counters), dict(pending))
        return ModelState(model.name, model.default, tracks, dict(model.counters), dict(pending))

    # For the gateways

    def hear(self, news: Sample | Doubt) -> None:
        for keeper in self.models[news.model].keepers.values():
            keeper.hear(news)

    def count(self, key: TallyKey, counters: Counters) -> None:
        name, label, version = key
        self.counters.add(counters)
        model = self.models.get(name or label)
        (model.total if model else self.strays).add(counters)
        if name:
            self.models[name].counters[label].add(counters)
            for keeper in self.models[name].keepers.values():
                keeper.trials.count(version, counters.succeeded + counters.failed)
