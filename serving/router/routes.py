"""Which workers answer for which model and label."""

import asyncio
import logging
import random

from serving.channel.arena import Arena
from serving.channel.control import RouteTable, Target
from serving.core.declaration import Served
from serving.core.errors import NotFound, quote
from serving.router.link import Link, LinkOwner, Trial, least_loaded

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5

# The weight and the open links of each version on a route.
Route = list[tuple[float, list[Link]]]


async def _connect(link: Link) -> bool:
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


class Routes:
    def __init__(self, arena: Arena, owner: LinkOwner) -> None:
        self._arena = arena
        self._owner = owner
        self._table: RouteTable = {}
        self._links: dict[str, Link] = {}
        self._routes: dict[tuple[str, str], Route] = {}

    @property
    def ready(self) -> bool:
        return all(self._routes.values())

    def labels(self) -> dict[str, list[str]]:
        return {model: list(labels) for model, labels in self._table.items()}

    def served(self, model: str, label: str) -> Served | None:
        self._route(model, label)
        targets = self._table[model][label]
        return targets[0].served if targets else None

    def has_worker(self, model: str, label: str) -> bool:
        return bool(self._routes.get((model, label)))

    async def switch(self, table: RouteTable) -> None:
        """Connects to the new workers first, and then changes every route in one step."""
        targets = [
            (model, target)
            for model, labels in table.items()
            for route in labels.values()
            for target in route
        ]
        targets[:0] = [(model, target.predecessor) for model, target in targets if target.predecessor]
        links: dict[str, Link] = {}
        for model, target in targets:
            for address in set(target.workers) - links.keys():
                link = self._links.get(address)
                if link is None:
                    link = Link(address, model, target.served, self._arena, self._owner)
                    if not await _connect(link):
                        continue  # it has died already, and the supervisor will send new routes
                links[address] = link
        replaced = [link for address, link in self._links.items() if address not in links]
        self._table, self._links = table, links
        self.drop_closed_links()
        # A replaced link keeps its trial, for the calls that it still holds after a rollback.
        for _, target in targets:
            before = target.predecessor
            for link in self._open_links(target):
                link.trial = Trial(self._open_links(before), target.promoted) if before else None
        for link in replaced:
            link.retire()

    def drop_closed_links(self) -> None:
        self._links = {address: link for address, link in self._links.items() if link.is_open}
        self._routes = {
            (model, label): [
                (target.weight, links) for target in targets if (links := self._open_links(target))
            ]
            for model, labels in self._table.items()
            for label, targets in labels.items()
        }

    def choose(self, model: str, label: str) -> Link | None:
        """A version by weight, then its least loaded worker. None if there is no worker just now."""
        route = self._routes.get((model, label)) or self._route(model, label)
        if not route:
            return None
        _, links = route[0] if len(route) == 1 else random.choices(route, [weight for weight, _ in route])[0]
        return links[0] if len(links) == 1 else least_loaded(links)

    def _route(self, model: str, label: str) -> Route:
        route = self._routes.get((model, label))
        if route is None:
            version = f" with version {quote(label)}" if label else ""
            raise NotFound(f"there is no model {quote(model)}{version}")
        return route

    def _open_links(self, target: Target) -> list[Link]:
        return [self._links[address] for address in target.workers if address in self._links]
