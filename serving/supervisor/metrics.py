"""The `hotserve_*` metrics.

Counters are labelled only by a served model's name and by fixed words. So no client can add a series, and
none begins anew with a version or a gateway.
"""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from types import SimpleNamespace
from typing import Any, cast

from msgspec import Struct
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from serving.core.config import MetricNames
from serving.core.counters import LATENCY_BOUNDS_US, Counters
from serving.supervisor.journal import Happening
from serving.supervisor.status import ServerStatus

_OUTCOMES = {
    "invalid": ["refused"],
    "unavailable": ["rejected"],
    "cancelled": ["cancelled"],
    "timeout": ["late", "other"],
    "error": ["model"],
}
_BATCH_BOUNDS = [2**power for power in range(11)]
_SUMS = {
    "runs": ("runs", 1, "Requests that an engine answered"),
    "queue_seconds": ("queue_us", 1e6, "From routing to the start of the run, summed over those requests"),
    "run_seconds": ("run_us", 1e6, "In the engine, summed over those requests"),
    "bundled_requests": ("bundled", 1, "Successes that went to their worker as part of a bundle"),
    "cache_hits": ("cache_hits", 1, "Requests that the cache answered"),
    "cache_misses": ("cache_misses", 1, "Requests that were looked for in the cache in vain"),
}
_HAPPENINGS: dict[str, tuple[Happening, str]] = {
    "swaps": ("swap", "Moves of traffic from one version to another"),
    "rejections": ("rejection", "Verdicts that kept a release out"),
    "worker_restarts": ("worker lost", "Workers that died or hung"),
}
_ROLLBACKS: dict[str, Happening] = {"operator": "rollback", "automatic": "automatic rollback"}
_GPU_GAUGES = {
    "memory_used_bytes": "Memory in use on the card, by all processes",
    "memory_total_bytes": "The card's memory",
    "utilisation": "The share of recent time in which the card ran a kernel",
}
_DIALECT_HELP = {
    "succeeded": "Requests that were answered",
    "failed": "Requests that reached a model's route and were not answered",
    "runs": "Requests that an engine ran",
    "request_us": "Microseconds from routing to answer, summed over requests",
    "run_us": "Microseconds in the engine, summed over requests",
}

_Rows = Iterable[tuple[*tuple[Any, ...], float]]  # the labels' values, and then the sample's


class Readings(Struct):
    status: ServerStatus
    started_at: float
    is_stopping: bool
    gateway_restarts: int
    totals: dict[str, Counters]  # by model, unloaded ones too; the empty name has the requests for none
    pending: Mapping[str, int]
    happenings: Mapping[tuple[str, Happening], int]

    @property
    def model_readiness(self) -> dict[str, bool]:
        ready: dict[str, bool] = {}
        for track in self.status.models:
            has_worker = any(worker.state == "live" for worker in track.workers)
            ready[track.name] = ready.get(track.name, False) or has_worker
        graphs = [track for track in self.status.models if track.steps]
        for graph in graphs:
            ready[graph.name] = True
        for _ in graphs:  # a step may itself be a graph
            ready |= {graph.name: all(map(ready.get, graph.steps or ())) for graph in graphs}
        return ready

    @property
    def is_ready(self) -> bool:
        return not self.is_stopping and all(self.model_readiness.values())


def render(readings: Readings, names: MetricNames | None) -> bytes:
    """`names` adds a dialect's own."""
    families = [*_of_requests(readings), *_of_releases(readings), *_of_server(readings)]
    families += _of_dialect(names, readings.status.counters) if names else ()
    return generate_latest(cast(Any, SimpleNamespace(collect=lambda: families)))


def _of_dialect(names: MetricNames, counters: Counters) -> Iterator[Metric]:
    for field, name in names.counters.items():
        family = CounterMetricFamily(name, _DIALECT_HELP[field], labels=list(names.labels))
        family.add_metric(list(names.labels.values()), getattr(counters, field))
        yield family


def _family(name: str, text: str, labels: str, rows: _Rows) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"hotserve_{name}", text, labels=labels.split())
    for row in rows:
        family.add_metric([str(value) for value in row[:-1]], row[-1])
    return family


def _outcomes(counters: Counters) -> Iterator[tuple[str, int]]:
    yield "ok", counters.succeeded
    for outcome, causes in _OUTCOMES.items():
        yield outcome, sum(counters.failures.get(cause, 0) for cause in causes)


def _buckets(bounds: Sequence[float], so_far: Sequence[int], count: int) -> list[tuple[str, float]]:
    return [*zip((f"{bound:g}" for bound in bounds), so_far, strict=False), ("+Inf", count)]


def _of_requests(readings: Readings) -> Iterator[Metric]:
    rows: _Rows = [(name, *each) for name, own in readings.totals.items() for each in _outcomes(own)]
    yield _family("requests_total", "Requests that have ended", "model outcome", rows)
    rows = [(*key.split(), count) for key, count in readings.status.counters.error_replies.items()]
    yield _family("error_replies_total", "Calls answered with an error", "protocol status", rows)
    rows = [(name, readings.pending.get(name, 0)) for name in readings.totals]
    yield _family("queue_depth", "Requests that wait or run", "model", rows)
    models = {name: own for name, own in readings.totals.items() if name}
    for name, (field, unit, text) in _SUMS.items():
        rows = [(model, getattr(own, field) / unit) for model, own in models.items()]
        yield _family(f"{name}_total", text, "model", rows)
    text = "From routing to the answer, for requests that succeeded"
    latencies = HistogramMetricFamily("hotserve_request_duration_seconds", text, labels=["model"])
    batches = HistogramMetricFamily("hotserve_batch_rows", "Rows in each batch that ran", labels=["model"])
    bounds = [bound / 1e6 for bound in LATENCY_BOUNDS_US[::2]]  # 1, 2.5 and 5 of each decade
    for model, own in models.items():
        buckets = _buckets(bounds, list(accumulate(own.latencies))[::2], own.succeeded)
        latencies.add_metric([model], buckets, (own.request_us - own.failed_us) / 1e6)
        sizes = own.batches.items()
        so_far = [sum(count for size, count in sizes if size <= bound) for bound in _BATCH_BOUNDS]
        buckets = _buckets(_BATCH_BOUNDS, so_far, sum(own.batches.values()))
        batches.add_metric([model], buckets, sum(size * count for size, count in sizes))
    yield from (latencies, batches)


def _of_releases(readings: Readings) -> Iterator[Metric]:
    models, happened, tracks = [*filter(None, readings.totals)], readings.happenings, readings.status.models
    for name, (what, text) in _HAPPENINGS.items():
        rows: _Rows = [(model, happened.get((model, what), 0)) for model in models]
        yield _family(f"{name}_total", text, "model", rows)
    rows = [(name, by, happened.get((name, what), 0)) for name in models for by, what in _ROLLBACKS.items()]
    yield _family("rollbacks_total", "Orders to go back to an earlier version", "model cause", rows)
    yield _family("model_ready", "1 if it can answer", "model", readings.model_readiness.items())
    rows = sorted({(track.name, track.label, track.version, 1) for track in tracks if track.version})
    yield _family("model_version_info", "1 for each version that serves", "model label version", rows)
    troubled = {track.name for track in tracks if track.problem}
    rows = {track.name: track.name in troubled for track in tracks}.items()
    yield _family("model_behind", "1 while its folder's content is kept from serving", "model", rows)
    reports = {track.name: track.monitor for track in tracks if track.monitor}
    rows = [
        (name, time.time() - own.reached_at if own.reached_at else math.inf) for name, own in reports.items()
    ]
    yield _family("monitor_staleness_seconds", "Since the monitor last reached its remote", "model", rows)


def _of_server(readings: Readings) -> Iterator[Metric]:
    for name, text, value in (
        ("ready", "1 if every model can answer, and the server is not stopping", readings.is_ready),
        ("start_time_seconds", "When the server started, since the epoch", readings.started_at),
        ("gateways", "Gateways that run", len(readings.status.gateway_pids)),
        ("gateway_restarts_total", "Gateways that died or hung", readings.gateway_restarts),
    ):
        yield _family(name, text, "", [(value,)])
    gpus = readings.status.gpus
    for field, text in _GPU_GAUGES.items() if gpus else ():
        rows = [(gpu.id, value) for gpu in gpus if (value := getattr(gpu, field)) is not None]
        yield _family(f"gpu_{field}", text, "gpu", rows)
