"""How a dialect tells the supervisor what to serve.

A model has one or more *tracks*. A track is a folder whose versions succeed one another: each is copied,
vetted against the one before, swapped in and kept for a rollback. Several tracks serve side by side, each
under its version's label.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct

from serving.core.config import ServerConfig
from serving.core.counters import Counters
from serving.core.declaration import Declaration, Served
from serving.core.graph import Route
from serving.core.options import EngineOptions
from serving.core.spec import ModelFiles

SwapMode = Literal["together", "rolling"]
Slots = tuple[EngineOptions, ...]  # one worker serves in each


class Layout(Protocol):
    """Called in a thread. Both functions raise `LoadError`, and nothing else."""

    def find_model(self, folder: Path, /) -> Path: ...

    def describe(self, folder: Path, /) -> ModelFiles:
        """Also called on copies under other names, which hold only the `members`, and on copies of the
        track's earlier versions. A copy must get the description that its original got."""


@dataclass(frozen=True)
class Track:
    folder: Path  # absolute and unresolved: it may be, or lie behind, a link that flips
    layout: Layout
    slots: Callable[[ModelFiles], Slots]  # at least one; may raise `LoadError` for a new version
    revision: Hashable = None  # the folder is read again whenever this differs
    stamp_name: str | None = None  # and whenever such a file is touched
    origin: Path | None = None  # the path that the user knows, if `folder` is not theirs
    by_operator: bool = False  # this revision was asked for by name, so it may change the signature
    # A start-up model: requests and readiness wait for it, and its last good version may stand in.
    awaited: bool = False
    standby: bool = False  # keep a worker ready for the next version, which pays on a GPU
    swap: SwapMode = "together"
    crowding_advice: str = ""  # follows "two versions do not fit on gpu:0"

    @property
    def shown(self) -> Path:
        return self.origin or self.folder


@dataclass(frozen=True)
class WantedGraph:
    """It and the models on its `routes` swap as one, in one update of the routes, or not at all."""

    revision: str  # a digest of its definition, which is the same after a restart
    routes: tuple[Route, ...]  # the `routes` of the graph that `link` gives
    # Quick. It gives a declaration that has a `graph` and whose `rerun` is "never", or raises `LoadError`.
    link: Callable[[Mapping[Route, Served]], Declaration]
    origin: Path  # the path that the user knows
    labels: tuple[str, ...] = ()  # the default first
    awaited: bool = False


class WorkerState(Struct):
    pid: int | None
    state: str  # "loading", "vetted", "canary", "live", "reserve" or "draining"
    gpu: int | None
    started_at: float


class TrackState(Struct):
    key: str
    served: Served | None
    wanted_label: str | None  # of the folder's content, once that has been read
    settled: bool  # nothing is being read or loaded
    leaving: bool
    problem: str | None  # why the folder's content is not what serves
    workers: list[WorkerState]


class ModelState(Struct):
    name: str
    default: str | None  # the key of the track that answers requests without a label
    tracks: list[TrackState]
    counters: dict[str, Counters]  # by label, retired ones included
    pending: dict[str, int]  # unanswered requests, by label


class WorkerReport(Struct):
    model: str
    label: str
    pid: int
    report: bytes


class Fleet(Protocol):
    """For the supervisor's event loop only."""

    def want(self, model: str, tracks: Mapping[str, Track], default: str | None) -> None:
        """Replaces what is wanted of a model, by track key.

        Tracks that are left out drain and are forgotten, once every wanted one serves; so an empty mapping
        unloads the model. Requests without a label move to `default` once it serves. If it cannot, they stay
        where they are, or else go to the first track that serves. None gives them no route.
        """

    def want_graph(self, model: str, graph: WantedGraph | None) -> None:
        """Its steps are wanted with `want`. To swap several as one, say all of it without an `await`."""

    async def settled(self, model: str) -> ModelState:
        """Returns once nothing of the model is being read or loaded, and the gateways know the outcome."""

    async def overview(self) -> list[ModelState]:
        """With counters that include every request answered so far."""

    async def reports(self) -> list[WorkerReport]:
        """Asks every live worker that hosts code for its `report()`."""

    async def announce(self, notice: bytes) -> None:
        """Returns once this is every gateway's `notice`, as it will be for their replacements."""


class Manager(Protocol):
    """A dialect's part of the supervisor. `start` and `run` may raise `StartupError` to end the server."""

    async def start(self) -> None:
        """Says what is wanted at first. No request is taken before it returns."""

    async def run(self) -> None:
        """May return: the server goes on."""

    async def answer(self, question: bytes) -> bytes:
        """For a gateway's or a worker's `ask`. Raises `ServingError`. Several may be under way."""


class Management(Protocol):
    """A dialect's `manager` module, which only the supervisor imports."""

    def manager(self, config: ServerConfig, fleet: Fleet) -> Manager: ...
