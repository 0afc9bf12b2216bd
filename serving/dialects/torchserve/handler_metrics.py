"""`context.metrics`: TorchServe's own classes, which here keep numbers instead of writing log lines."""

import logging
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import ts
from prometheus_client import Histogram
from ts.metrics.caching_metric import CachingMetric
from ts.metrics.metric_cache_yaml_impl import MetricsCacheYamlImpl
from ts.metrics.metric_type_enum import MetricTypes

from serving.dialects.torchserve.messages import Series

log = logging.getLogger(__name__)

_MAX_SERIES = 10_000  # a handler may put a request's data into a label

_Table = dict[tuple[object, ...], Series]


class _Metric(CachingMetric):  # type: ignore[misc]
    table: _Table
    has_complained = False

    def add_or_update(self, value: float, dimension_values: Sequence[Any] = (), request_id: str = "") -> None:
        """As in TorchServe, a faulty update is logged, and fails no request."""
        try:
            series, value = self._series(tuple(map(str, dimension_values))), float(value)
            if series.kind == "counter" and value < 0:
                raise ValueError("a counter cannot go down")
        except (TypeError, ValueError) as error:
            if not self.has_complained:
                log.error("the metric %r drops an update: %s", self.metric_name, error)
            self.has_complained = True
            return
        series.value = value if series.kind == "gauge" else series.value + value
        if series.buckets:
            series.buckets[bisect_left(Histogram.DEFAULT_BUCKETS, value)] += 1

    def _series(self, values: tuple[str, ...]) -> Series:
        key = (self.metric_name, self.metric_type, values)
        if key not in self.table:
            if len(self.table) >= _MAX_SERIES:
                raise ValueError(f"the worker has {_MAX_SERIES} series already")
            kind, labels = (
                self.metric_type.value,
                dict(zip(map(str, self.dimension_names), values, strict=True)),
            )
            buckets = [0] * len(Histogram.DEFAULT_BUCKETS) if kind == "histogram" else []
            self.table[key] = Series(self.metric_name, kind, self.unit, labels, 0.0, buckets)
        return self.table[key]


class HandlerMetrics(MetricsCacheYamlImpl):  # type: ignore[misc]
    def __init__(self, model: str, config_file: str) -> None:
        super().__init__(config_file or str(Path(ts.__file__).parent / "configs/metrics.yaml"))
        self._table: _Table = {}
        self.model_name = model
        self.request_ids: object = "load"  # without one, a metric is labelled as an error's
        self.initialize_cache()
        self.prediction_time = self._gauge("PredictionTime", ["ModelName", "Level"])

    def add_metric_to_cache(
        self,
        metric_name: str,
        unit: str,
        dimension_names: Sequence[str] = (),
        metric_type: Any = MetricTypes.COUNTER,
    ) -> _Metric:
        super().add_metric_to_cache(
            metric_name, unit, list(dimension_names or ()), metric_type
        )  # checks them
        metric = self.cache[metric_type][metric_name] = _Metric(
            metric_name, unit, dimension_names, metric_type
        )
        metric.table = self._table
        return metric

    def note_load(self, worker: str, seconds: float) -> None:
        self._gauge("WorkerLoadTime", ["WorkerName", "Level"]).add_or_update(seconds * 1000, [worker, "Host"])

    def report(self) -> bytes:
        return msgspec.msgpack.encode(list(self._table.values()))

    def _gauge(self, name: str, labels: list[str]) -> _Metric:
        self.cache.get(MetricTypes.GAUGE, {}).pop(name, None)  # the file may give it other labels
        return self.add_metric_to_cache(name, "ms", labels, MetricTypes.GAUGE)
