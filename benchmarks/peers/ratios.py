"""The rows that have a target."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.peers import models
from benchmarks.peers.calls import infer_call
from benchmarks.peers.compare import Bench, Result
from benchmarks.peers.loads import Row
from benchmarks.peers.models import FLOATS, FLOATS_ANSWER
from benchmarks.peers.servers import TritonPair
from tests.support.program import run

SMALL = TritonPair(models.linear, models.ALL_SETTINGS)
SMALL_HTTP = infer_call("JSON", FLOATS, FLOATS_ANSWER)
SMALL_GRPC = infer_call("gRPC", FLOATS, FLOATS_ANSWER)


def measure(bench: Bench) -> list[Result]:
    return [result for part in (_small, _hosted) for result in part(bench)]


def _small(bench: Bench) -> list[Result]:
    http = [
        Row("13 floats, HTTP, 16 clients", [SMALL_HTTP], target=3),
        Row("13 floats, HTTP, 1 client", [SMALL_HTTP], clients=1, target=2),
    ]
    grpc = [
        Row("13 floats, gRPC unary", [SMALL_GRPC], target=2),
        Row("13 floats, gRPC streamed", [SMALL_GRPC], target=2, streamed=(FLOATS, FLOATS_ANSWER)),
    ]
    native = [
        replace(row, name=f"{row.name}, native", our_flags=("--grpc-transport=native",)) for row in grpc
    ]
    has_native = "--grpc-transport" in run("serving.cli", "triton", "--help").stdout
    return bench.compare(SMALL, http + grpc + native * has_native)


def _hosted(bench: Bench) -> Iterator[Result]:
    cases = {
        "numbers": (models.LINEAR, SMALL_HTTP),
        "strings": (models.UPPER, infer_call("JSON", *models.strings(4))),
    }
    for kind, (model, call) in cases.items():
        for batching, candidates in {True: models.BATCHED, False: models.UNBATCHED}.items():
            row = Row(f"model.py, {kind}, {'dynamic' if batching else 'no'} batching", [call], target=2)
            yield from bench.compare(TritonPair(model.repository(batching), candidates), [row])
