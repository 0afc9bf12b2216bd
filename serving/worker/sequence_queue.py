"""The queue of a model that keeps sequences."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from serving.core.declaration import Schedule, SequencePolicy
from serving.core.errors import Cancelled
from serving.core.request import SequenceStep
from serving.worker.jobs import Job, Peer
from serving.worker.queues import JobQueue

_Key = tuple[Peer, int | None]
_FIRST_OWN_KEY = 1 << 30  # away from the small numbers that clients choose, and within 32 bits


@dataclass
class _Sequence:
    slot: int | None = None
    waiting: deque[Job] = field(default_factory=deque)
    has_run: bool = False
    is_busy: bool = False
    is_closed: bool = False


class SequenceQueue(JobQueue):
    """Lets one job of each sequence through at a time, and only of those sequences that have a slot."""

    def __init__(self, schedule: Schedule, max_rows: int, policy: SequencePolicy) -> None:
        super().__init__(schedule, max_rows)
        self._is_iterative = policy.iterative
        self._own_keys = itertools.count(_FIRST_OWN_KEY)
        self._free = list(range(policy.slots))
        self._sequences: dict[_Key, _Sequence] = {}
        self._backlog: dict[_Key, _Sequence] = {}  # those without a slot, oldest first

    def add(self, job: Job) -> None:
        request, is_own = job.request, job.request.pin is None
        if is_own and not self._is_iterative:
            super().add(job)
            return
        if is_own:
            request.sequence = SequenceStep(next(self._own_keys))
            request.pin = -1 - request.id  # a router's are not negative
        key = (job.peer, request.pin)
        if key not in self._sequences:
            self._sequences[key] = self._backlog[key] = _Sequence(is_closed=is_own)
        self._sequences[key].waiting.append(job)
        self._advance(key)

    def ran(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if sequence := self._sequences.get(key := (job.peer, job.request.pin)):
                sequence.is_busy = False
                sequence.has_run |= job.started_us > 0
                if job.is_postponed and not job.is_ended:
                    # The router extends the deadline with each reply, and cancels the job when it passes.
                    job.is_postponed, job.request.deadline = False, math.inf
                    sequence.waiting.appendleft(job)
                self._advance(key)

    def unpin(self, peer: Peer, pin: int | None) -> None:
        for key in [key for key in self._sequences if key[0] is peer] if pin is None else [(peer, pin)]:
            if key in self._sequences:
                self._sequences[key].is_closed = True
                self._advance(key)
        if pin is None:
            self.heard_cancellations()

    def heard_cancellations(self) -> None:
        """A slot may stay taken for hours, and until a job has ended it counts against the limits."""
        for key, sequence in list(self._backlog.items()):
            for job in [job for job in sequence.waiting if job.cancelled]:
                sequence.waiting.remove(job)
                job.end(Cancelled("the request was cancelled while its sequence waited for a slot"), now=True)
            self._step(key)

    def _advance(self, key: _Key) -> None:
        self._step(key)
        while self._free and self._backlog:
            oldest = next(iter(self._backlog))
            self._backlog.pop(oldest).slot = heapq.heappop(self._free)
            self._step(oldest)

    def _step(self, key: _Key) -> None:
        sequence = self._sequences[key]
        if sequence.is_busy:
            return
        if not sequence.waiting and sequence.is_closed:
            del self._sequences[key]
            if sequence.slot is None:
                del self._backlog[key]
            else:
                heapq.heappush(self._free, sequence.slot)
        elif sequence.waiting and sequence.slot is not None:
            job = sequence.waiting.popleft()
            job.slot, sequence.is_busy = sequence.slot, True
            # Even if the real start was dropped, the model must not go on from the slot's last sequence.
            if (step := job.request.sequence) is not None and step.start == sequence.has_run:
                job.request.sequence = replace(step, start=not sequence.has_run)
            super().add(job)


def queue_for(schedule: Schedule, max_rows: int) -> JobQueue:
    if schedule.sequences is None:
        return JobQueue(schedule, max_rows)
    return SequenceQueue(schedule, max_rows, schedule.sequences)
