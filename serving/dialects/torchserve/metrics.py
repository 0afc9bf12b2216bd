"""The metrics page, with TorchServe's names: from the gateways' tallies, the handlers and the machine."""

import contextlib
import re
import socket
from collections.abc import Iterator, Sequence
from itertools import accumulate

import msgspec
import psutil
import pynvml
from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from serving.core.fleet import WorkerReport
from serving.dialects.torchserve.messages import Series, Spent, Tally
from serving.machine import gpu_handle


class Metrics:
    def __init__(self, shows_system: bool, gpus: Sequence[int]) -> None:
        self._gpus = gpus
        self._shows_system = shows_system
        self._total = Tally()
        self._hostname = socket.gethostname()

    def count(self, tally: Tally) -> None:
        total = self._total
        total.statuses = [ours + theirs for ours, theirs in zip(total.statuses, tally.statuses, strict=True)]
        total.last_run = tally.last_run or total.last_run
        for key, spent in tally.models.items():
            so_far = total.models.setdefault(key, Spent())
            so_far.requests += spent.requests
            so_far.total_us += spent.total_us
            so_far.queue_us += spent.queue_us

    def page(self, reports: Sequence[WorkerReport], names: Sequence[str]) -> str:
        every = [*self._of_requests(), *self._of_host(), *self._of_handlers(reports)]
        registry = CollectorRegistry()
        registry.register(_Families([each for each in every if not names or each.name in names]))
        return generate_latest(registry).decode()

    def _of_requests(self) -> Iterator[Series]:
        for (model, version), spent in self._total.models.items():
            labels = {"model_name": model, "model_version": version or "default", "hostname": self._hostname}
            yield Series("ts_inference_requests_total", "counter", "Count", labels, spent.requests)
            for part, value in {"inference": spent.total_us, "queue": spent.queue_us}.items():
                yield Series(f"ts_{part}_latency_microseconds", "counter", "Microseconds", labels, value)

    def _of_host(self) -> Iterator[Series]:
        labels = {"Level": "Host", "Hostname": self._hostname}
        for digit in (2, 4, 5):
            yield Series(f"Requests{digit}XX", "counter", "Count", labels, self._total.statuses[digit])
        for name, spent in zip(("QueueTime", "WorkerThreadTime"), self._total.last_run or (), strict=False):
            yield Series(name, "gauge", "Milliseconds", labels, spent / 1000)
        if self._shows_system:
            memory, disk = psutil.virtual_memory(), psutil.disk_usage("/")
            for name, unit, value in (
                ("CPUUtilization", "Percent", psutil.cpu_percent()),
                ("MemoryUsed", "Megabytes", memory.used / 2**20),
                ("MemoryAvailable", "Megabytes", memory.available / 2**20),
                ("MemoryUtilization", "Percent", memory.percent),
                ("DiskUsage", "Gigabytes", disk.used / 2**30),
                ("DiskAvailable", "Gigabytes", disk.free / 2**30),
                ("DiskUtilization", "Percent", disk.percent),
            ):
                yield Series(name, "gauge", unit, labels, value)
            for gpu in self._gpus:
                with contextlib.suppress(pynvml.NVMLError, IndexError):
                    yield from _of_card(gpu, labels | {"DeviceId": str(gpu)})

    def _of_handlers(self, reports: Sequence[WorkerReport]) -> Iterator[Series]:
        """Summed over the workers, apart from gauges."""
        merged: dict[str, Series] = {}
        for report in filter(None, (each.report for each in reports)):
            for series in msgspec.msgpack.decode(report, type=list[Series]):
                series.labels.setdefault("Hostname", self._hostname)
                first = merged.setdefault(repr((series.name, series.kind, series.labels)), series)
                if first is not series and series.kind != "gauge":
                    first.value += series.value
                    first.buckets = [sum(pair) for pair in zip(first.buckets, series.buckets, strict=True)]
        yield from merged.values()


def _of_card(gpu: int, labels: dict[str, str]) -> Iterator[Series]:
    memory = pynvml.nvmlDeviceGetMemoryInfo(card := gpu_handle(gpu))
    yield Series("GPUMemoryUsed", "gauge", "Megabytes", labels, memory.used / 2**20)
    yield Series("GPUMemoryUtilization", "gauge", "Percent", labels, 100 * memory.used / memory.total)
    yield Series("GPUUtilization", "gauge", "Percent", labels, pynvml.nvmlDeviceGetUtilizationRates(card).gpu)


class _Families(Collector):
    def __init__(self, every: Sequence[Series]) -> None:
        self._every = every

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for series in self._every:
            name, kind = _legal(series.name), series.kind
            labels = {_legal(key): value for key, value in series.labels.items()}
            if kind == "counter" and not name.endswith("_total"):
                kind = "unknown"  # as a counter it would get a suffix, which no dashboard knows
            family_name = name.removesuffix("_total") if kind == "counter" else name
            family = families.setdefault(name, Metric(family_name, f"A {series.kind} in {series.unit}", kind))
            if kind == "histogram":
                for bound, count in zip(Histogram.DEFAULT_BUCKETS, accumulate(series.buckets), strict=True):
                    family.add_sample(f"{name}_bucket", labels | {"le": floatToGoString(bound)}, count)  # type: ignore[no-untyped-call]
                family.add_sample(f"{name}_count", labels, sum(series.buckets))
                name += "_sum"
            family.add_sample(name, labels, series.value)
        yield from families.values()


def _legal(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]|^(?=[0-9])|^$", "_", name)
