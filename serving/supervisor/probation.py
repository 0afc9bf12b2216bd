"""A version on trial, and the evidence against it."""

import time
from collections import Counter

from serving.channel.control import Doubt
from serving.supervisor.store import Version

_LEAST_ERRORS = 3
_LEAST_ERROR_SHARE = 0.01
_LEAST_CRASHES = 3  # one or two may be an operator's `kill`, or a neighbour's hunger for memory


class Probation:
    """Only what the predecessor answered counts, so the predecessor's own rate of such failures is zero."""

    def __init__(
        self, version: Version, predecessor: Version, seconds: float, is_canary: bool, promoted: bool
    ) -> None:
        self.version = version
        self.predecessor = predecessor
        self.is_canary = is_canary
        self.promoted = promoted
        self.requests = 0
        self.errors = 0
        self._ends_at = time.monotonic() + seconds
        self._last_error = ""
        # By dead worker: its requests that are with the predecessor.
        self._unanswered: Counter[str] = Counter()
        self._excused: set[str] = set()  # the predecessor failed one of them too, which may be the cause

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._ends_at - time.monotonic())

    @property
    def crashes(self) -> int:
        return sum(not count and worker not in self._excused for worker, count in self._unanswered.items())

    def hear(self, doubt: Doubt) -> None:
        if doubt.dead_worker is None:
            self.errors += 1
            self._last_error = doubt.reason
        else:
            self._unanswered[doubt.dead_worker] += 1 if doubt.outcome == "asked" else -1
            if doubt.outcome == "failed":
                self._excused.add(doubt.dead_worker)

    def charge(self) -> str | None:
        """Why the version must go, if it must."""
        before = f"that version {self.predecessor.digest} answers"
        if self.crashes >= _LEAST_CRASHES:
            return f"its workers died or hung {self.crashes} times, on requests {before}"
        if self.errors >= max(_LEAST_ERRORS, _LEAST_ERROR_SHARE * self.requests):
            return f"it failed {self.errors} requests {before}; the last with: {self._last_error}"
        return None
