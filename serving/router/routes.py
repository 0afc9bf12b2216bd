"""Which workers answer for which model and label."""

import asyncio
import itertools
import logging
import random

from serving.channel.arena import Arena
from serving.channel.control import RouteTable, Target
from serving.core.declaration import Served
from serving.core.errors import WORKER_LOST, InternalError, NotFound, quote
from serving.core.graph import Route
from serving.core.request import Scope
from serving.router.graph_link import GraphLink
from serving.router.link import Link, LinkOwner, Trial, least_loaded
from serving.router.worker_link import WorkerLink

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5

# The weight and the open links of each version on a route.
Choices = list[tuple[float, list[Link]]]


async def _connect(link: WorkerLink) -> bool:
    """Keeps trying while the fault is on this side. The old routes serve meanwhile."""
    while True:
        try:
            await link.connect()
        except ConnectionError:
            return False
        except OSError as error:
            log.error("cannot connect to a new worker: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            return True


def _no_route(model: str, label: str) -> NotFound:
    version = f" with version {quote(label)}" if label else ""
    return NotFound(f"there is no model {quote(model)}{version}")


class Routes:
    def __init__(self, arena: Arena, owner: LinkOwner) -> None:
        self._arena = arena
        self._owner = owner
        self._table: RouteTable = {}
        self._links: dict[str, Link] = {}  # by address
        self._graphs: dict[tuple[str, str, str], GraphLink] = {}  # by their tallies' keys
        self._scopes: dict[Scope, GraphLink] = {}  # retired ones too, until they close
        self._numbers = itertools.count(random.getrandbits(48))  # unlike those of this gateway's predecessor
        self._routes: dict[Route, Choices] = {}

    @property
    def ready(self) -> bool:
        return all(self._routes.values())

    def labels(self) -> dict[str, list[str]]:
        return {model: list(labels) for model, labels in self._table.items()}

    def served(self, model: str, label: str) -> Served | None:
        try:
            targets = self._table[model][label]
        except KeyError:
            raise _no_route(model, label) from None
        return targets[0].served if targets else None

    def has_worker(self, model: str, label: str) -> bool:
        return bool(self._routes.get((model, label)))

    async def switch(self, table: RouteTable) -> None:
        """Connects to the new workers first, and then changes every route in one step."""
        routed = [(model, route) for model, labels in table.items() for route in labels.values()]
        targets = [(model, target) for model, route in routed for target in route]
        targets[:0] = [(model, target.predecessor) for model, target in targets if target.predecessor]
        links: dict[str, Link] = {}
        for model, target in targets:
            for address in set(target.workers) - links.keys():
                if address in self._links:
                    links[address] = self._links[address]
                # If it has died already, the supervisor will send new routes.
                elif await _connect(
                    link := WorkerLink(address, model, target.served, self._arena, self._owner)
                ):
                    links[address] = link
        before: list[Link] = [*self._graphs.values(), *self._links.values()]
        self._table, self._links = table, links
        self._link_graphs(targets)
        self.drop_closed_links()
        # A replaced link keeps its trial, for the calls that it still holds after a rollback.
        for model, target in targets:
            old = target.predecessor
            for each in self._open_links(model, target):
                each.trial = Trial(self._open_links(model, old), target.promoted) if old else None
        current = {*self._graphs.values(), *links.values()}
        for replaced in (each for each in before if each not in current):
            replaced.retire()

    def drop_closed_links(self) -> None:
        self._links = {address: link for address, link in self._links.items() if link.is_open}
        self._routes = {
            (model, label): [
                (target.weight, links) for target in targets if (links := self._open_links(model, target))
            ]
            for model, labels in self._table.items()
            for label, targets in labels.items()
        }

    def choose(self, model: str, label: str, scope: Scope | None) -> Link | None:
        """A version by weight, then its least loaded worker. None if there is no worker just now."""
        if scope is not None and scope in self._scopes and (model, label) in self._scopes[scope].members:
            return self._choose_within(self._scopes[scope], (model, label))
        route = self._routes.get((model, label))
        if route is None:
            raise _no_route(model, label)
        if not route:
            return None
        _, links = route[0] if len(route) == 1 else random.choices(route, [weight for weight, _ in route])[0]
        return links[0] if len(links) == 1 else least_loaded(links)

    def links_of(self, model: str, label: str) -> list[Link]:
        return [link for _, links in self._routes.get((model, label), ()) for link in links]

    def _choose_within(self, graph: GraphLink, route: Route) -> Link | None:
        members = graph.members[route]
        members[:] = [link for link in members if link.is_open]
        if members:
            return least_loaded(members)
        if self._target(route, graph.versions[route]) is None:
            raise InternalError("its worker died while the graph was being replaced", WORKER_LOST)
        return None

    def _link_graphs(self, targets: list[tuple[str, Target]]) -> None:
        known, self._graphs = self._graphs, {}
        for model, target in targets:
            served = target.served
            if (
                served.declaration.graph
                and (key := (model, served.label, served.version)) not in self._graphs
            ):
                scope = (self._arena.region, next(self._numbers))
                graph = known.get(key) or GraphLink(
                    model, served, scope, dict(target.steps), self._owner, lambda own: self._forget(own.scope)
                )
                self._graphs[key] = self._scopes[graph.scope] = graph
        # Retired graphs too follow the workers of those steps that have not changed.
        for graph in list(self._scopes.values()):
            for route, version in graph.versions.items():
                if graph.is_open and (step := self._target(route, version)):
                    graph.adopt(route, self._open_links(route[0], step))

    def _forget(self, scope: Scope) -> None:
        del self._scopes[scope]

    def _target(self, route: Route, version: str) -> Target | None:
        model, label = route
        targets = self._table.get(model, {}).get(label, ())
        return next((target for target in targets if target.served.version == version), None)

    def _open_links(self, model: str, target: Target) -> list[Link]:
        if target.served.declaration.graph:
            return [self._graphs[model, target.served.label, target.served.version]]
        return [self._links[address] for address in target.workers if address in self._links]
