"""The graphs and models that swap as one, because a graph calls them."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from serving.core.declaration import Served
from serving.core.graph import Route
from serving.supervisor.graph_keeper import GraphKeeper, Release
from serving.supervisor.keeper import Keeper
from serving.supervisor.model import Model


class Group:
    def __init__(
        self, names: set[str], models: Mapping[str, Model], graphs: Mapping[str, GraphKeeper]
    ) -> None:
        self.models = {name: models[name] for name in sorted(names) if name in models}
        self.graphs = {name: graphs[name] for name in sorted(names) if name in graphs}

    @property
    def keepers(self) -> list[Keeper]:
        return [keeper for model in self.models.values() for keeper in model.wanted_keepers]

    @property
    def is_settled(self) -> bool:
        is_waiting = any(keeper.verdicts.rejection == "waiting" for keeper in self.keepers)
        is_stuck = any(keeper.verdicts.is_refused for keeper in self.keepers)
        return all(model.is_settled for model in self.models.values()) and (is_stuck or not is_waiting)

    def decide(self) -> None:
        """Lets the candidates go live, if all of them can."""
        keepers = self.keepers
        for keeper in keepers:
            keeper.trials.is_grouped, keeper.may_swap = True, False
        graphs = self.graphs.values()
        self._reopen_on_news()
        self._abandon_broken_rollback()
        ready = [keeper for keeper in keepers if keeper.is_ready and keeper.is_replacing]
        if any(not (keeper.is_settled or keeper in ready) for keeper in keepers):
            return
        is_rollback = any(keeper.verdicts.recalled for keeper in keepers)
        refused = next((each for each in keepers if each.verdicts.is_refused and each not in ready), None)
        waiting = [keeper for keeper in keepers if keeper.verdicts.rejection == "waiting"]
        if refused and not is_rollback and any(graph.serving or graph.is_awaited for graph in graphs):
            for keeper in ready:
                keeper.verdicts.hold("waiting", f"it swaps together with {refused.name!r}, which cannot")
        elif waiting and not is_rollback:
            for keeper in waiting:
                keeper.verdicts.lift("waiting")
        elif ready and self._has_seen_every_stamp(ready):
            misfit = None if is_rollback else self._misfit()
            for keeper in ready:
                keeper.may_swap = misfit is None
                if misfit:
                    keeper.verdicts.hold("misfit", misfit)

    def _reopen_on_news(self) -> None:
        """Different content for some part of a graph makes what was held a part of a new release."""
        news = {keeper.name for keeper in self.keepers if keeper.verdicts.has_news}
        news |= {graph.name for graph in self.graphs.values() if graph.has_news}
        if not news:
            return
        # A graph that has never served, or that shares only other models, undoes no rollback.
        families = (self._parts(graph) for graph in self.graphs.values() if graph.lineage.kept)
        renewed = news.union(*(parts for parts in families if parts & news))
        for keeper in self.keepers:
            keeper.verdicts.has_news = False
            keeper.verdicts.lift("misfit")
            if keeper.name in renewed:
                keeper.verdicts.lift("rolled back")
        for name in renewed & self.graphs.keys():
            self.graphs[name].release_hold()

    def _parts(self, graph: GraphKeeper) -> set[str]:
        """It, its steps, and theirs."""
        parts = {graph.name}
        while (
            more := {step for name in parts & self.graphs.keys() for step in self.graphs[name].models} - parts
        ):
            parts |= more
        return parts

    def _abandon_broken_rollback(self) -> None:
        """If one model cannot go back, none does."""
        failed = next((keeper for keeper in self.keepers if keeper.verdicts.rollback_failure), None)
        if failed:
            for keeper in self.keepers:
                keeper.abandon_rollback(f"it goes back together with {failed.name!r}, which cannot")
            for graph in self.graphs.values():
                graph.abandon_rollback()

    def update_graphs(self) -> list[Callable[[], object]]:
        is_quiet = self.is_settled
        is_whole = is_quiet and not any(keeper.verdicts.problem for keeper in self.keepers)
        news = []
        for graph in self._inner_graphs_first():
            news += graph.update(partial(self._lookup, False, (graph.name,)), is_quiet, is_whole)
        return news

    def releases_in(self, graph: GraphKeeper, release: Release) -> Iterator[tuple[GraphKeeper, Release]]:
        """It, and those of the graphs that are its steps. Raises `LookupError`."""
        yield graph, release
        for (name, _), version in release.steps:
            if name in self.graphs:
                yield from self.releases_in(self.graphs[name], self.graphs[name].recall(version))

    def versions_in(self, graph: GraphKeeper, release: Release) -> dict[Keeper, str]:
        """Raises `LookupError`."""
        found = {}
        for _, each in self.releases_in(graph, release):
            for (name, _), version in each.steps:
                keepers = self.models[name].wanted_keepers if name in self.models else []
                had_it = (
                    k for k in keepers if any(kept.version == version for kept in k.verdicts.lineage.kept)
                )
                if keeper := next(had_it, None):
                    found[keeper] = version
                elif name not in self.graphs:
                    raise LookupError(f"version {version} of its step {name!r} is no longer kept")
        return found

    def _has_seen_every_stamp(self, ready: list[Keeper]) -> bool:
        """One stamp may announce several folders, whose watchers notice it at different moments."""
        read_at = max(keeper.source.read_at for keeper in ready)
        return not [keeper for keeper in self.keepers if not keeper.source.has_looked_since(read_at)]

    def _misfit(self) -> str | None:
        for graph in self.graphs.values():
            outcome = graph.link(partial(self._lookup, True, (graph.name,)))
            if isinstance(outcome, str) and graph.serving:
                return f"it does not fit the graph {graph.name!r}: {outcome}"
        return None

    def _lookup(self, is_ahead: bool, callers: tuple[str, ...], route: Route) -> Served | str:
        """`is_ahead` asks what will serve once the candidates have gone live."""
        name, label = route
        if name in callers:
            return f"the graphs form a cycle: {' -> '.join(map(repr, (*callers, name)))}"
        if name in self.models and self.models[name].wanted_keepers:
            return self.models[name].served(label, is_ahead)
        if name not in self.graphs:
            return "there is no such model"
        graph = self.graphs[name]
        linked = graph.link(partial(self._lookup, is_ahead, (*callers, name)))
        release = linked if is_ahead and isinstance(linked, Release) else graph.serving
        return graph.served(label, release) or (
            linked if isinstance(linked, str) else "there is no such version"
        )

    def _inner_graphs_first(self) -> list[GraphKeeper]:
        ordered: dict[str, GraphKeeper] = {}
        seen: set[str] = set()

        def visit(name: str) -> None:
            if name in self.graphs and name not in seen:
                seen.add(name)
                for inner in self.graphs[name].models:
                    visit(inner)
                ordered[name] = self.graphs[name]

        for name in self.graphs:
            visit(name)
        return list(ordered.values())


def find_groups(models: Mapping[str, Model], graphs: Mapping[str, GraphKeeper]) -> Iterator[Group]:
    groups: list[set[str]] = []
    for graph in graphs.values():
        names = {graph.name, *graph.models}
        joined = names.union(*(group for group in groups if group & names))
        groups = [*(group for group in groups if not group & names), joined]
    return (Group(names, models, graphs) for names in groups)
