"""The last minutes of each model's rate and latency, for the status page."""

import operator
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import accumulate

from msgspec import Struct

from serving.core.counters import LATENCY_BOUNDS_US, Counters

_MOMENTS = 300


class Point(Struct, array_like=True, gc=False):
    rate: float  # of all requests, a second
    failure_rate: float
    median_ms: float | None
    p99_ms: float | None


class Moment(Struct, array_like=True):
    time: float
    points: dict[str, Point]  # by model, without those that had no request


def quantile_ms(counts: Sequence[int], share: float) -> float | None:
    """As if each bucket's requests were spread evenly over it."""
    so_far = list(accumulate(counts))
    if not (rank := share * so_far[-1]):
        return None
    index = bisect_left(so_far, rank)
    low, high = (0, *LATENCY_BOUNDS_US, LATENCY_BOUNDS_US[-1])[index : index + 2]
    return round((high - (high - low) * (so_far[index] - rank) / counts[index]) / 1000, 3)


class Timeline:
    def __init__(self) -> None:
        self.moments: deque[Moment] = deque(maxlen=_MOMENTS)
        self._before: dict[str, tuple[int, int, list[int]]] = {}
        self._sampled_at = time.monotonic()

    def sample(self, totals: Mapping[str, Counters]) -> None:
        now = time.monotonic()
        seconds, self._sampled_at = now - self._sampled_at, now
        points = {}
        for model, total in totals.items():
            succeeded, failed, latencies = self._before.get(model) or (0, 0, [0] * len(total.latencies))
            if requests := total.succeeded + total.failed - succeeded - failed:
                self._before[model] = total.succeeded, total.failed, list(total.latencies)
                counts = list(map(operator.sub, total.latencies, latencies))
                rates = round(requests / seconds, 2), round((total.failed - failed) / seconds, 2)
                points[model] = Point(*rates, quantile_ms(counts, 0.5), quantile_ms(counts, 0.99))
        self.moments.append(Moment(time.time(), points))
