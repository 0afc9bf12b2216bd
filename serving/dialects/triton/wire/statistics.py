"""The core's counters, as Triton's statistics."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tritonclient.grpc import service_pb2 as pb

from serving.core.counters import Counters
from serving.core.declaration import Served
from serving.core.fleet import ModelState
from serving.dialects.triton.wire.models import ONLY_VERSION


class Tally(NamedTuple):
    model: str
    version: str
    counters: Counters
    pending: int
    served: Served


def tallies(overview: Sequence[ModelState]) -> Iterator[Tally]:
    """Of the versions that serve."""
    for model in sorted(overview, key=lambda model: model.name):
        served = {track.served.label: track.served for track in model.tracks if track.served}
        for label in sorted(served, key=lambda label: (len(label), label)):
            counters = model.counters.get(label) or Counters()
            yield Tally(
                model.name, label or ONLY_VERSION, counters, model.pending.get(label, 0), served[label]
            )


def statistics_of(tally: Tally) -> Any:
    """Time in a worker is all `compute_infer`: moving tensors is not timed apart."""
    counters = tally.counters
    return pb.ModelStatistics(
        name=tally.model,
        version=tally.version,
        last_inference=counters.last_run_us // 1000,
        inference_count=counters.rows,
        execution_count=sum(counters.batches.values()),
        inference_stats={
            "success": _duration(counters.succeeded, counters.request_us - counters.failed_us),
            # A request that does not fit the model is the client's failure.
            "fail": _duration(counters.failed - counters.failures.get("refused", 0), counters.failed_us),
            "queue": _duration(counters.runs + counters.cache_hits, counters.queue_us),
            **_compute(counters.runs, counters.run_us),
            "cache_hit": _duration(counters.cache_hits, 0),
            "cache_miss": _duration(counters.cache_misses, 0),
        },
        batch_stats=[
            {"batch_size": rows, **_compute(count, counters.batch_us.get(rows, 0))}
            for rows, count in sorted(counters.batches.items())
        ],
    )


def _compute(count: int, microseconds: int) -> dict[str, dict[str, int]]:
    return {
        "compute_input": _duration(count, 0),
        "compute_infer": _duration(count, microseconds),
        "compute_output": _duration(count, 0),
    }


def _duration(count: int, microseconds: int) -> dict[str, int]:
    return {"count": count, "ns": 1000 * max(0, microseconds) if count else 0}
