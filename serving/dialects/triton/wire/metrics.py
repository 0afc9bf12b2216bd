"""`GET /metrics`: the `nv_*` families, and those that Python models define."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, cast

import msgspec
from prometheus_client import Metric, generate_latest

from serving.core.counters import Counters
from serving.core.dialect import Backend, HttpExchange
from serving.core.fleet import WorkerReport
from serving.dialects.triton.wire.machine_metrics import Family, cpu_families, gpu_families
from serving.dialects.triton.wire.manager_link import ManagerLink
from serving.dialects.triton.wire.models import details_of
from serving.dialects.triton.wire.options import read_options
from serving.dialects.triton.wire.statistics import Tally, tallies

_HEAD = b"content-type: text/plain; charset=utf-8\r\n"
_REASONS = {
    "REJECTED": ["rejected"],
    "CANCELED": ["cancelled", "late"],
    "BACKEND": ["model"],
    "OTHER": ["other"],
}
_UNTIMED = "Always 0: moving tensors is counted as compute_infer"
_COUNTERS: dict[str, tuple[str, Callable[[Counters], int]]] = {
    "request_success": ("Requests that were answered", lambda own: own.succeeded),
    "count": ("Rows that the model ran", lambda own: own.rows),
    "exec_count": ("Batches that the model ran", lambda own: sum(own.batches.values())),
    "request_duration_us": ("From routing to answer", lambda own: own.request_us - own.failed_us),
    "queue_duration_us": ("From routing to the start of the run", lambda own: own.queue_us),
    "compute_input_duration_us": (_UNTIMED, lambda _: 0),
    "compute_infer_duration_us": ("In the model, summed over requests", lambda own: own.run_us),
    "compute_output_duration_us": (_UNTIMED, lambda _: 0),
}
_CACHE_COUNTERS: dict[str, tuple[str, Callable[[Counters], int]]] = {
    "hits": ("Requests that the cache answered", lambda own: own.cache_hits),
    "misses": ("Requests that were not in the cache", lambda own: own.cache_misses),
}


async def serve_metrics(backend: Backend, exchange: HttpExchange) -> None:
    config, settings = backend.config, read_options(backend.config)
    overview, reports = await asyncio.gather(backend.overview(), ManagerLink(backend).reports())
    families = list(_request_families(list(tallies(overview)), bool(config.cache_bytes)))
    if settings.allow_cpu_metrics:
        families += cpu_families()

    def finish() -> bytes:
        families.extend(gpu_families(config.gpus if settings.allow_gpu_metrics else ()))
        taken = {family[0] for family in families}
        families.extend(family for family in _merge(reports) if family[0] not in taken)
        return b"".join(map(_render, families))

    exchange.respond(200, _HEAD, [await asyncio.to_thread(finish)], compressible=True)


def _labels(tally: Tally) -> dict[str, str]:
    tags = details_of(tally.served.declaration).config.metric_tags
    own = {f"_{key}": value for key, value in tags.items()}
    return own | {"model": tally.model, "version": tally.version}


def _request_families(served: Sequence[Tally], has_cache: bool) -> Iterator[Family]:
    labelled = [(_labels(tally), tally) for tally in served]
    counters = {f"nv_inference_{name}": how for name, how in _COUNTERS.items()}
    if has_cache:
        counters |= {f"nv_cache_num_{name}_per_model": how for name, how in _CACHE_COUNTERS.items()}
    for name, (text, read) in counters.items():
        yield name, "counter", text, [(name, labels, read(tally.counters)) for labels, tally in labelled]
    name = "nv_inference_request_failure"
    yield (
        name,
        "counter",
        "Requests that fitted the model and were not answered",
        [
            (name, labels | {"reason": reason}, sum(tally.counters.failures.get(each, 0) for each in causes))
            for labels, tally in labelled
            for reason, causes in _REASONS.items()
        ],
    )
    name = "nv_inference_pending_request_count"
    yield (
        name,
        "gauge",
        "Requests that wait or run",
        [(name, labels, tally.pending) for labels, tally in labelled],
    )


def _merge(reports: Iterable[WorkerReport]) -> Iterator[Family]:
    """Adds up the workers' samples. The first to name a family decides its kind."""
    merged: dict[str, tuple[str, str, dict[tuple[str, tuple[tuple[str, str], ...]], float]]] = {}
    for worker in reports:
        for name, kind, text, samples in msgspec.msgpack.decode(worker.report or b"\x90", type=list[Family]):
            first_kind, _, values = merged.setdefault(name, (kind, text, {}))
            for sample, labels, value in samples if kind == first_kind else ():
                key = sample, tuple(sorted(labels.items()))
                values[key] = values.get(key, 0) + value
    for name, (kind, text, values) in merged.items():
        yield name, kind, text, [(sample, dict(labels), value) for (sample, labels), value in values.items()]


def _render(family: Family) -> bytes:
    """As untyped at first, since the library would add `_total` to a counter's name."""
    name, kind, text, samples = family
    metric = Metric(name, text, "unknown")
    for sample in samples:
        metric.add_sample(*sample)
    rendered = generate_latest(cast(Any, SimpleNamespace(collect=lambda: [metric])))
    return rendered.replace(f"\n# TYPE {name} untyped".encode(), f"\n# TYPE {name} {kind}".encode(), 1)
