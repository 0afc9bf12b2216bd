"""Counts what becomes of calls, by version, until the supervisor collects it."""

import time
from collections import defaultdict

from serving.channel.control import TallyKey
from serving.channel.data import Reply
from serving.core.counters import Counters
from serving.core.errors import Cancelled, DeadlineExceeded, ServingError, Unavailable
from serving.router.call import Call

_CAUSES: dict[type, str] = {Unavailable: "rejected", Cancelled: "cancelled", DeadlineExceeded: "other"}


class Tallies:
    def __init__(self) -> None:
        self.of: defaultdict[TallyKey, Counters] = defaultdict(Counters)
        self._epoch = time.time() - time.monotonic()

    def collect(self) -> list[tuple[TallyKey, Counters]]:
        counted, self.of = self.of, defaultdict(Counters)
        self._epoch = time.time() - time.monotonic()
        return list(counted.items())

    def replied(self, call: Call, reply: Reply) -> None:
        counters = self.of[call.tally]
        spent = reply.run_ended_us - reply.run_started_us
        if not call.replied:
            counters.runs += 1
            counters.rows += reply.rows
            if (waited := reply.run_started_us - int((call.arrived + self._epoch) * 1e6)) > 0:
                counters.queue_us += waited
            counters.run_us += spent
            counters.last_run_us = reply.run_ended_us
        if rows := reply.batch_rows:
            counters.batches[rows] = counters.batches.get(rows, 0) + 1
            counters.batch_us[rows] = counters.batch_us.get(rows, 0) + spent

    def finished(self, call: Call, error: ServingError | None) -> None:
        counters = self.of[call.tally]
        spent = int((time.monotonic() - call.arrived) * 1e6)
        counters.request_us += spent
        if error is None and call.sink is not None:
            counters.succeeded += 1
            return
        cause = _CAUSES.get(
            Cancelled if call.sink is None else type(error), "model" if call.was_sent else "refused"
        )
        counters.failed += 1
        counters.failed_us += spent
        counters.failures[cause] = counters.failures.get(cause, 0) + 1
