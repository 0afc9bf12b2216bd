"""The jobs that wait in a worker, and the forming of batches.

The routers bound their number: they count a request as open until it has been ended here.
"""

import math
import time
from bisect import insort
from collections import Counter, deque
from collections.abc import Hashable, Sequence
from operator import attrgetter

from serving.core.declaration import QueuePolicy, Schedule
from serving.core.errors import QUEUE_FULL, QUEUE_TIMEOUT, DeadlineExceeded, Unavailable
from serving.worker.jobs import Job, Peer

_level = attrgetter("level")
_DEMOTION = 0.5  # behind its own level, and ahead of the next


class JobQueue:
    """Jobs by kind, the most urgent first. The kinds take turns, so that no rare shape is starved."""

    def __init__(self, schedule: Schedule, max_rows: int) -> None:
        self.due_at = math.inf  # when `take` may next give something
        self._schedule = schedule
        self._max_rows = max_rows
        self._delay = schedule.delay if max_rows > 1 else 0.0
        self.has_policy = bool(schedule.levels) or schedule.policy != QueuePolicy()
        self._kinds: dict[Hashable, deque[Job]] = {}
        self._sizes: Counter[int] = Counter()  # by level, if there is a policy

    def add(self, job: Job) -> None:
        if self._delay or self.has_policy:
            job.arrived = time.monotonic()
        kind = self._kind_of(job)
        if self.has_policy and not self._admit(job):
            return
        if kind not in self._kinds:
            self._kinds[kind] = deque([job])
        elif self.has_policy:
            insort(self._kinds[kind], job, key=_level)
        else:
            self._kinds[kind].append(job)
        self.due_at = 0.0

    def take(self) -> list[Job]:
        """As much as fits a batch. Unless the model asks for a delay, a request never waits for company."""
        if self.has_policy:
            self.sweep()
        now, due_at = time.monotonic(), math.inf
        kinds = list(self._kinds)
        if self._schedule.levels:
            kinds.sort(key=lambda kind: self._kinds[kind][0].level)
        for kind in kinds:
            waiting = self._kinds[kind]
            count, ready_at = self._next_batch(waiting, kind is None)
            if ready_at > now:
                due_at = min(due_at, ready_at)
                continue
            batch = [waiting.popleft() for _ in range(count)]
            del self._kinds[kind]
            if waiting:
                self._kinds[kind] = waiting
            self.due_at = 0.0 if self._kinds else math.inf
            if self.has_policy:
                self._sizes.subtract(int(job.level) for job in batch)
            return [job for job in batch if self._is_wanted(job, now)]
        self.due_at = due_at
        return []

    def sweep(self) -> None:
        """Ends the jobs that have waited too long or are no longer wanted."""
        now = time.monotonic()
        for job in [job for waiting in self._kinds.values() for job in waiting]:
            if job.expires <= now and self._policy(int(job.level)).on_timeout == "delay":
                self._remove(job).expires = math.inf
                job.level += _DEMOTION
                insort(self._kinds.setdefault(self._kind_of(job), deque()), job, key=_level)
            elif job.expires <= now or job.cancelled or job.request.deadline <= now:
                self._sizes[int(job.level)] -= self.has_policy
                self._is_wanted(self._remove(job), now)

    def ran(self, jobs: Sequence[Job]) -> None:
        """Called for every job that `add` was given, once it has run or has been dropped."""

    def unpin(self, peer: Peer, pin: int | None) -> None:
        """None stands for all of the peer's sequences."""

    def heard_cancellations(self) -> None:
        """A job that is on its way to a batch is dropped when it gets there."""

    def _kind_of(self, job: Job) -> Hashable:
        return job.kind if self._max_rows > 1 else None

    def _remove(self, job: Job) -> Job:
        waiting = self._kinds[self._kind_of(job)]
        waiting.remove(job)
        if not waiting:
            del self._kinds[self._kind_of(job)]
        return job

    def _policy(self, level: int) -> QueuePolicy:
        return self._schedule.policies.get(level, self._schedule.policy)

    def _admit(self, job: Job) -> bool:
        schedule, request = self._schedule, job.request
        level = request.priority if 0 < request.priority <= schedule.levels else schedule.default_level
        policy = self._policy(level)
        if policy.max_size and self._sizes[level] >= policy.max_size:
            job.end(
                Unavailable("the model's queue is full; send the request again later", QUEUE_FULL), now=True
            )
            self.ran([job])
            return False
        timeouts = (policy.timeout, request.queue_timeout if policy.allow_override else 0.0)
        job.level, job.expires = level, job.arrived + min(filter(None, timeouts), default=math.inf)
        self._sizes[level] += 1
        return True

    def _next_batch(self, waiting: deque[Job], is_alone: bool) -> tuple[int, float]:
        """How many jobs it would hold, and when it should go."""
        if is_alone:
            return 1, 0.0
        count = rows = preferred = 0
        for job in waiting:
            if count and rows + job.rows > self._max_rows:
                return preferred or count, 0.0
            count, rows = count + 1, rows + job.rows
            if rows in self._schedule.preferred_rows:
                preferred = count
        if preferred or not self._delay or rows >= self._max_rows:
            return preferred or count, 0.0
        return count, min(min(job.arrived + self._delay, job.expires) for job in waiting)

    def _is_wanted(self, job: Job, now: float) -> bool:
        if job.cancelled or job.request.deadline <= now:
            job.end(DeadlineExceeded("the deadline passed before the request could be run"), now=True)
        elif job.expires <= now and self._policy(int(job.level)).on_timeout == "reject":
            job.end(
                Unavailable("the request's timeout expired in the model's queue", QUEUE_TIMEOUT), now=True
            )
        else:
            return True
        self.ran([job])
        return False
