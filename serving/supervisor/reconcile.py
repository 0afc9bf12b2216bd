"""The one function that decides what happens next to a track's workers.

A worker walks these states, and may leave from any of them by dying or by being retired:

    LOADING -> VETTED <-> LIVE -> DRAINING

A canary's workers are VETTED, and so are those that back up their successor during its probation.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum


class State(Enum):
    LOADING = "loading"
    VETTED = "vetted"
    LIVE = "live"
    DRAINING = "draining"


@dataclass(frozen=True)
class WorkerView:
    id: int
    slot: int
    version: str
    state: State


@dataclass(frozen=True)
class Situation:
    slots: Mapping[str, int]  # for each of the three versions below
    workers: Sequence[WorkerView]
    serving: str | None  # the last good version
    candidate: str | None  # a different one that is wanted, and neither rejected nor waiting for a retry
    rolling: bool = False
    may_repair: bool = True  # false while backing off from a failed load of the serving version
    due_for_tuning: frozenset[int] = frozenset()  # slots
    reserve: str | None = None  # the version before the serving one, during the probation
    may_swap: bool = True  # false until a canary has had its time


@dataclass(frozen=True)
class Start:
    slot: int
    version: str


@dataclass(frozen=True)
class Promote:
    """Gives these workers the traffic of their slots, all in one update of the routes."""

    workers: tuple[int, ...]


@dataclass(frozen=True)
class Retire:
    worker: int


Step = Start | Promote | Retire


def next_step(now: Situation) -> Step | None:
    for worker in now.workers:
        if worker.state is not State.DRAINING and _is_unwanted(worker, now):
            return Retire(worker.id)
        if worker.state is State.VETTED and (now.rolling or worker.version == now.serving):
            return Promote((worker.id,))
    return (_roll(now) if now.rolling else _swap_together(now)) or _tune(now)


def vetted_candidate(now: Situation) -> tuple[int, ...]:
    """The candidate's workers, once every one of them is vetted."""
    ids = tuple(w.id for w in now.workers if w.state is State.VETTED and w.version == now.candidate)
    return ids if now.candidate and len(ids) == now.slots[now.candidate] else ()


def _is_unwanted(worker: WorkerView, now: Situation) -> bool:
    if worker.version not in (now.serving, now.candidate, now.reserve):
        # Rolling, a live one goes in its turn.
        return not (now.rolling and worker.state is State.LIVE and (now.serving or now.candidate))
    return worker.slot >= now.slots[worker.version] or (bool(now.candidate) and _is_tuning(worker, now))


def _is_tuning(worker: WorkerView, now: Situation) -> bool:
    live = {(other.slot, other.version) for other in now.workers if other.state is State.LIVE}
    return worker.state is State.LOADING and (worker.slot, worker.version) in live


def _swap_together(now: Situation) -> Step | None:
    if now.may_swap and (vetted := vetted_candidate(now)):
        return Promote(vetted)
    placed = {(worker.slot, worker.version) for worker in now.workers if worker.state is not State.DRAINING}
    for version in filter(None, (now.serving if now.may_repair else None, now.candidate, now.reserve)):
        for slot in range(now.slots[version]):
            if (slot, version) not in placed:
                return Start(slot, version)
    return None


def _roll(now: Situation) -> Step | None:
    """Never has two versions in one slot, and empties a slot only while all the others serve."""
    goal = now.candidate or (now.serving if now.may_repair else None)
    if goal is None:
        return None
    for slot in set(range(now.slots[goal])) - {worker.slot for worker in now.workers}:
        return Start(slot, goal)
    if all(worker.state is State.LIVE for worker in now.workers):
        for worker in now.workers:
            if worker.version != goal:
                return Retire(worker.id)
    return None


def _tune(now: Situation) -> Step | None:
    """One at a time and only at rest, since it is optional and its timings need a quiet device."""
    at_rest = now.candidate is None and all(w.state in (State.LIVE, State.VETTED) for w in now.workers)
    if not (at_rest and now.serving and now.due_for_tuning):
        return None
    slot = min(now.due_for_tuning)
    if now.rolling:  # there is no room for a second copy, and the slot's next worker tunes as it loads
        return next(Retire(worker.id) for worker in now.workers if worker.slot == slot)
    return Start(slot, now.serving)
