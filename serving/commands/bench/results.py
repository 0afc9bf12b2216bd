"""The figures of one batch size at one concurrency, and their table."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from serving.commands.bench.load import Tally

_BUSY_SHARE = 0.85
_COLUMNS = ("batch", "clients", "requests/s", "rows/s", "p50 ms", "p95 ms", "p99 ms", "failed", "own CPU")
_ROW = "{:>5}{:>9}{:>12}{:>12}{:>10}{:>10}{:>10}{:>9}{:>9}"
HEADING = _ROW.format(*_COLUMNS)


class Point(msgspec.Struct):
    """Rates and latencies are of the requests that succeeded within the measured time."""

    batch: int
    concurrency: int
    requests: int
    requests_per_second: float
    rows_per_second: float
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    failed: int
    failures: dict[str, int]
    client_cpu: float  # the share of a core that the busiest client process used
    client_limited: bool


def summarize(batch: int, concurrency: int, seconds: float, tallies: Sequence[Tally]) -> Point:
    latencies = np.concatenate([tally.latencies for tally in tallies])
    p50, p95, p99 = (
        round(float(np.percentile(latencies, rank)) * 1000, 3) if latencies.size else None
        for rank in (50, 95, 99)
    )
    failures: Counter[str] = sum((tally.failures for tally in tallies), Counter())
    rate, cpu = latencies.size / seconds, max(tally.cpu_share for tally in tallies)
    figures = latencies.size, round(rate, 2), round(rate * batch, 2), p50, p95, p99
    reasons = dict(failures.most_common())
    return Point(batch, concurrency, *figures, failures.total(), reasons, round(cpu, 2), cpu >= _BUSY_SHARE)


def row(point: Point) -> str:
    rates = (f"{r:,.{int(r < 100)}f}" for r in (point.requests_per_second, point.rows_per_second))
    times = ("-" if ms is None else f"{ms:,.2f}" for ms in (point.p50_ms, point.p95_ms, point.p99_ms))
    cells = point.batch, point.concurrency, *rates, *times, f"{point.failed:,}", f"{point.client_cpu:.0%}"
    return _ROW.format(*cells) + " *" * point.client_limited


def remarks(points: Sequence[Point]) -> Iterator[str]:
    if any(point.client_limited for point in points):
        yield "* This client was the limit, and the server can do more. Raise --processes, or add a machine."
    if any(not point.requests and not point.failed for point in points):
        yield "Where a row has no latency, no reply came within the measured time. Raise --seconds."
    for reason, count in sum((Counter(point.failures) for point in points), Counter[str]()).most_common():
        yield f"{count:,} failed: {reason}"
