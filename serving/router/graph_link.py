"""One release of a graph. It holds a lease on every step's workers, so its requests see no other release."""

from collections.abc import Callable, Mapping

from serving.core.declaration import Served
from serving.core.graph import Route
from serving.core.request import Scope
from serving.dialects.table import wiring_of
from serving.router.call import Call
from serving.router.graph_run import Flow, GraphRun
from serving.router.link import Link, LinkOwner


class GraphLink(Link):
    def __init__(
        self,
        model: str,
        served: Served,
        scope: Scope,
        versions: Mapping[Route, str],
        owner: LinkOwner,
        on_close: Callable[["GraphLink"], None],
    ) -> None:
        super().__init__(f"graph {scope}", model, served, owner)
        assert served.declaration.graph is not None
        self.scope = scope
        self.versions = versions
        self.members: dict[Route, list[Link]] = {route: [] for route in versions}
        self._flow = Flow(served.declaration.graph, wiring_of(served.declaration))
        self._runs: dict[int, GraphRun] = {}
        self._on_close: Callable[[GraphLink], None] | None = on_close

    @property
    def is_open(self) -> bool:
        return self._on_close is not None

    def adopt(self, route: Route, links: list[Link]) -> None:
        """Takes the current workers of a step's version, in place of those that it had."""
        before, self.members[route] = self.members[route], list(links)
        for link in links:
            link.hold()
        for link in before:
            link.release()

    def send(self, call: Call) -> None:
        call.link, call.was_sent = self, True
        self.hold()
        run = self._runs[call.id] = GraphRun(
            self._flow, call, self.served, self.scope, self._owner, self._ended
        )
        run.start()

    def cancel(self, call: Call) -> None:
        self._runs[call.id].abandon()

    def _ended(self, run: GraphRun) -> None:
        del self._runs[run.call.id]
        run.call.link = None
        self._owner.ended(self, run.call, run.error)
        self.release()

    def _close(self) -> None:
        on_close, self._on_close = self._on_close, None
        if on_close is not None:
            on_close(self)
            for route in self.members:
                self.adopt(route, [])
