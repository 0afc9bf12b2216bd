"""A model's own metrics. They live as long as the worker, and the server adds up all workers'."""

import math
import re
import threading
from collections.abc import Iterator, Mapping, Sequence

import msgspec
from prometheus_client.utils import floatToGoString

from serving.dialects.triton.python_backend.errors import TritonModelException
from serving.dialects.triton.python_backend.text import as_text

_NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
_LABEL = re.compile(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*")
_MAX_METRICS = 10_000  # in one family

_Sample = tuple[str, dict[str, str], float]

_lock = threading.Lock()


class Metric:
    def __init__(self, kind: str, labels: dict[str, str], buckets: Sequence[float]) -> None:
        self._kind = kind
        self._labels = labels
        self._value = 0.0
        self._counts = dict.fromkeys([*map(float, buckets), math.inf], 0)

    def increment(self, value: float) -> None:
        self._require("increment", MetricFamily.COUNTER, MetricFamily.GAUGE)
        if self._kind == MetricFamily.COUNTER and value < 0:
            raise TritonModelException("a counter can only be incremented by a non-negative value")
        with _lock:
            self._value += float(value)

    def set(self, value: float) -> None:
        self._require("set", MetricFamily.GAUGE)
        with _lock:
            self._value = float(value)

    def observe(self, value: float) -> None:
        self._require("observe", MetricFamily.HISTOGRAM)
        with _lock:
            self._value += float(value)
            for bound in self._counts:
                self._counts[bound] += not float(value) > bound

    def value(self) -> float:
        self._require("value", MetricFamily.COUNTER, MetricFamily.GAUGE)
        return self._value

    def _require(self, method: str, *kinds: str) -> None:
        if self._kind not in kinds:
            raise TritonModelException(f"a {self._kind} does not support {method}")

    def _samples(self, name: str) -> Iterator[_Sample]:
        if self._kind != MetricFamily.HISTOGRAM:
            yield name, self._labels, self._value
            return
        yield f"{name}_count", self._labels, self._counts[math.inf]
        yield f"{name}_sum", self._labels, self._value
        for bound, count in self._counts.items():
            text = floatToGoString(bound).removesuffix(".0")  # type: ignore[no-untyped-call]
            yield f"{name}_bucket", {**self._labels, "le": text}, count


_Metrics = dict[frozenset[tuple[str, str]], Metric]
_families: dict[str, tuple[str, str, _Metrics]] = {}


class MetricFamily:
    """Families of one name share their metrics, and metrics with the same labels their value."""

    COUNTER, GAUGE, HISTOGRAM = "counter", "gauge", "histogram"

    def __init__(self, name: str, description: str, kind: str) -> None:
        if not _NAME.fullmatch(name) or kind not in (self.COUNTER, self.GAUGE, self.HISTOGRAM):
            raise TritonModelException(f"metric family {name!r} has an invalid name or kind")
        with _lock:
            self._kind, _, self._metrics = _families.setdefault(name, (kind, as_text(description), {}))
        if self._kind != kind:
            raise TritonModelException(f"metric family {name!r} already exists as a {self._kind}")

    def Metric(
        self, labels: Mapping[str, str] | None = None, buckets: Sequence[float] | None = None
    ) -> Metric:
        texts = {str(name): as_text(value) for name, value in (labels or {}).items()}
        if not all(map(_LABEL.fullmatch, texts)):
            raise TritonModelException(f"the labels {list(texts)} are not all valid names")
        if (buckets is not None) != (self._kind == self.HISTOGRAM):
            raise TritonModelException("a histogram needs buckets, and no other metric takes them")
        if buckets is not None and list(buckets) != sorted(set(buckets)):
            raise TritonModelException("a histogram's buckets must be in rising order")
        key = frozenset(texts.items())
        with _lock:
            if key not in self._metrics and len(self._metrics) >= _MAX_METRICS:
                raise TritonModelException(f"a metric family holds at most {_MAX_METRICS} sets of labels")
            return self._metrics.setdefault(
                key, Metric(self._kind, texts, () if buckets is None else buckets)
            )


def report() -> bytes:
    with _lock:
        families = [
            (name, kind, description, [sample for each in metrics.values() for sample in each._samples(name)])
            for name, (kind, description, metrics) in _families.items()
        ]
    return msgspec.msgpack.encode(families)
