"""Prometheus metrics, computed from the server's status at each scrape."""

import math
import time
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from serving.core.config import MetricNames
from serving.supervisor.status import ServerStatus

_COUNTER_HELP = {
    "succeeded": "Requests that were answered",
    "failed": "Requests that reached a model's route and were not answered",
    "runs": "Requests that an engine ran",
    "request_us": "Microseconds from routing to answer, summed over requests",
    "run_us": "Microseconds in the engine, summed over requests",
}
_GPU_GAUGES = {
    "memory_used_bytes": "Memory in use on the card, by all processes",
    "memory_total_bytes": "The card's memory",
    "utilisation": "The share of recent time in which the card ran a kernel",
}


class _StatusCollector(Collector):
    def __init__(self, status: Callable[[], ServerStatus], names: MetricNames) -> None:
        self._status = status
        self._names = names

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        for field, name in self._names.counters.items():
            counter = CounterMetricFamily(name, _COUNTER_HELP[field], labels=list(self._names.labels))
            counter.add_metric(list(self._names.labels.values()), getattr(status.counters, field))
            yield counter
        stale = GaugeMetricFamily(
            "hotserve_monitor_staleness_seconds",
            "Since the monitor last reached its remote",
            labels=["model"],
        )
        for name, report in {model.name: model.monitor for model in status.models}.items():
            if report is not None:
                stale.add_metric([name], time.time() - report.reached_at if report.reached_at else math.inf)
        yield stale
        for field, text in _GPU_GAUGES.items() if status.gpus else ():
            gauge = GaugeMetricFamily(f"hotserve_gpu_{field}", text, labels=["gpu"])
            for gpu in status.gpus:
                if (value := getattr(gpu, field)) is not None:
                    gauge.add_metric([str(gpu.id)], value)
            yield gauge


def serve_metrics(port: int, names: MetricNames, status: Callable[[], ServerStatus]) -> None:
    """On loopback, from threads of its own, which call `status`."""
    registry = CollectorRegistry()
    registry.register(_StatusCollector(status, names))
    start_http_server(port, "127.0.0.1", registry)
