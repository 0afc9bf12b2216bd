"""Counts what becomes of calls, by version, until the supervisor collects it."""

import time
from bisect import bisect_left
from collections import Counter, defaultdict

from serving.channel.control import TallyKey
from serving.channel.data import Reply
from serving.core.counters import LATENCY_BOUNDS_US, Counters
from serving.core.errors import (
    Cancelled,
    DeadlineExceeded,
    NotFound,
    ServingError,
    Unavailable,
)
from serving.router.call import UNROUTED, Call

_CAUSES: dict[type, str] = {Unavailable: "rejected", Cancelled: "cancelled", DeadlineExceeded: "other"}
_MAX_KEYS = 4096
_MAX_NAME_CHARACTERS = 256

error_replies: Counter[str] = Counter()  # the transports' part, since they also refuse what no router sees


class Tallies:
    def __init__(self) -> None:
        self.of: defaultdict[TallyKey, Counters] = defaultdict(Counters)
        self._epoch = time.time() - time.monotonic()

    def collect(self) -> list[tuple[TallyKey, Counters]]:
        if error_replies:
            self.of[UNROUTED].error_replies = dict(error_replies)
            error_replies.clear()
        counted, self.of = self.of, defaultdict(Counters)
        self._epoch = time.time() - time.monotonic()
        return list(counted.items())

    def replied(self, call: Call, reply: Reply) -> None:
        counters = self.of[call.tally]
        spent = reply.run_ended_us - reply.run_started_us
        if not call.replied:
            parts = call.request.parts
            counters.runs += parts
            counters.rows += reply.rows
            if (waited := reply.run_started_us - int((call.arrived + self._epoch) * 1e6)) > 0:
                counters.queue_us += waited * parts
            counters.run_us += spent * parts
            counters.last_run_us = reply.run_ended_us
        if rows := reply.batch_rows:
            counters.batches[rows] = counters.batches.get(rows, 0) + 1
            counters.batch_us[rows] = counters.batch_us.get(rows, 0) + spent

    def finished(self, call: Call, error: ServingError | None) -> None:
        now, parts = time.monotonic(), call.request.parts
        spent = int((now - call.arrived) * 1e6)
        if error is None and call.sink is not None:
            counters = self.of[call.tally]
            counters.request_us += spent * parts
            counters.succeeded += parts
            counters.latencies[bisect_left(LATENCY_BOUNDS_US, spent)] += parts
            if parts > 1:
                counters.bundled += parts
            return
        if parts > 1 and call.sink is not None and not isinstance(error, DeadlineExceeded):
            return  # each is sent again, and counted then
        if call.sink is None:
            cause = "late" if now >= call.deadline else "cancelled"
        else:
            cause = _CAUSES.get(type(error), "model" if call.was_sent else "refused")
        counters = self.of[
            UNROUTED if call.tally == UNROUTED and type(error) is NotFound else self._key(call)
        ]
        counters.request_us += spent * parts
        counters.failed += parts
        counters.failed_us += spent * parts
        counters.failures[cause] = counters.failures.get(cause, 0) + parts

    def _key(self, call: Call) -> TallyKey:
        """A call that has reached no version, as under overload, goes by the name that its client gave."""
        if call.tally != UNROUTED:
            return call.tally
        name = call.request.model
        is_fit = len(name) <= _MAX_NAME_CHARACTERS and name.isprintable() and len(self.of) < _MAX_KEYS
        return ("", name, "") if is_fit else UNROUTED
