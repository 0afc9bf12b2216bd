"""What requests have cost. Every dialect's statistics and metrics come from these."""

import operator
from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field

# The upper bounds of the latency buckets, from 0.1 ms to 75 s. One more bucket holds the rest.
LATENCY_BOUNDS_US = tuple(step * 10**power for power in range(6) for step in (100, 150, 250, 350, 500, 750))


class Counters(Struct):
    succeeded: int = 0
    failed: int = 0
    runs: int = 0  # requests that an engine answered, which leaves out answers from the cache
    rows: int = 0  # of those
    request_us: int = 0  # from routing to the end, failed ones included
    failed_us: int = 0
    queue_us: int = 0
    run_us: int = 0
    bundled: int = 0  # of the successes
    cache_hits: int = 0
    cache_misses: int = 0
    last_run_us: int = 0  # epoch
    # By cause: "refused" (it never reached a worker), "rejected" (overload), "cancelled", "model", "other",
    # and "late" (it was still in a worker at its deadline).
    failures: dict[str, int] = field(default_factory=dict)
    batches: dict[int, int] = field(default_factory=dict)  # by their rows
    batch_us: dict[int, int] = field(default_factory=dict)
    latencies: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS_US) + 1))  # of successes
    # By protocol and status, as in "http 400". It includes calls that were too broken to become requests.
    error_replies: dict[str, int] = field(default_factory=dict)

    def add(self, other: "Counters") -> None:
        for name in self.__struct_fields__:
            ours: Any = getattr(self, name)
            theirs: Any = getattr(other, name)
            if isinstance(ours, dict):
                ours.update({key: ours.get(key, 0) + count for key, count in theirs.items()})
            elif isinstance(ours, list):
                ours[:] = map(operator.add, ours, theirs)
            else:
                setattr(self, name, max(ours, theirs) if name == "last_run_us" else ours + theirs)


def total(parts: Iterable[Counters]) -> Counters:
    counters = Counters()
    for part in parts:
        counters.add(part)
    return counters
