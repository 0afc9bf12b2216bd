"""Requests inside a worker, and the interface of whatever runs them."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from msgspec import Struct, field

from serving.channel.data import End, Reply, Run, all_to_room, all_to_wire, error_to_wire
from serving.core.errors import ServingError
from serving.core.request import Parameters
from serving.core.tensor import NamedTensor, Tensors

_MAX_CANCELLED = 1 << 16


class Peer:
    """Where jobs come from: a router, or vetting."""

    def __init__(self, send: Callable[..., object]) -> None:
        self.send = send
        self.is_gone = False
        self.cancelled: dict[int, None] = {}

    def cancel(self, request_id: int) -> None:
        """A cancellation may cross with its request's end, so the oldest are forgotten."""
        self.cancelled[request_id] = None
        if len(self.cancelled) > _MAX_CANCELLED:
            del self.cancelled[next(iter(self.cancelled))]


class Job(Struct, eq=False):
    """See `serving.core.runtime.Job`."""

    peer: Peer
    request: Run
    inputs: Tensors
    kind: Hashable  # jobs of one kind may share a batch; None shares with no other
    rows: int
    room: memoryview | None = None
    mark: memoryview | None = None
    slot: int = 0
    batch_rows: int = 0
    started_us: int = 0
    ended_us: int = 0
    sent: int = 0  # replies that did not wait for the end of the run
    level: float = 0.0
    arrived: float = 0.0
    expires: float = math.inf
    is_ended: bool = False
    is_postponed: bool = False
    outbox: list[Reply | End] = field(default_factory=list)

    @property
    def cancelled(self) -> bool:
        return self.peer.is_gone or self.request.id in self.peer.cancelled

    def reply(
        self,
        outputs: Sequence[NamedTensor] = (),
        payload: bytes | None = None,
        parameters: Parameters | None = None,
        last: bool = True,
        now: bool = False,
    ) -> None:
        started, ended = self.started_us, self.ended_us or time.time_ns() // 1000
        # A dead router's successor reuses its shared memory, so an empty frame first shows that it lives.
        if self.room is not None and last and not (now or self.is_ended) and self.peer.send():
            wires = all_to_room(outputs, self.room)
        else:
            wires = all_to_wire(outputs)
        reply = Reply(
            self.request.id, wires, payload, started, ended, last, parameters, self.rows, self.batch_rows
        )
        self.batch_rows = 0
        self._post(reply, last, now)

    def end(self, error: ServingError | None = None, now: bool = False) -> None:
        self._post(End(self.request.id, error_to_wire(error)), True, now)

    def postpone(self) -> None:
        self.is_postponed = True

    def _post(self, message: Reply | End, last: bool, now: bool) -> None:
        if self.is_ended:
            return
        if now:
            self.sent += 1
            self.peer.send(message)
        else:
            self.outbox.append(message)
        if last:
            self.is_ended = True


def send_outboxes(jobs: Sequence[Job]) -> None:
    """One frame for each router."""
    by_peer: defaultdict[Peer, list[Reply | End]] = defaultdict(list)
    for job in jobs:
        if job.outbox:
            by_peer[job.peer] += job.outbox
            job.outbox.clear()
    for peer, messages in by_peer.items():
        peer.send(*messages)


class Engine(Protocol):
    """One lane's way to answer requests."""

    def run(self, jobs: Sequence[Job]) -> None:
        """The lane sends their outboxes afterwards. An exception ends the worker."""
