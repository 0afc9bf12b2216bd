"""The rows that have a target."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from benchmarks.peers import archives, models, ocr
from benchmarks.peers.calls import MODEL, infer_call
from benchmarks.peers.compare import Bench, Result
from benchmarks.peers.loads import Row
from benchmarks.peers.models import FLOATS, FLOATS_ANSWER, PythonModel, tensor
from benchmarks.peers.servers import TritonPair

SMALL = TritonPair(models.linear, models.ALL_SETTINGS)
HOSTED = TritonPair(models.several({MODEL: models.LINEAR}, batching=True), models.BATCHED)
SMALL_HTTP = infer_call("JSON", FLOATS, FLOATS_ANSWER)
SMALL_GRPC = infer_call("gRPC", FLOATS, FLOATS_ANSWER)


def measure(bench: Bench) -> list[Result]:
    return [result for part in (_small, _hosted, _archive, _ocr, _large) for result in part(bench)]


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
    return bench.compare(SMALL, http + grpc + native)


def _hosted(bench: Bench) -> Iterator[Result]:
    cases = {
        "numbers": (models.LINEAR, SMALL_HTTP),
        "strings": (models.UPPER, infer_call("JSON", *models.strings(4))),
    }
    for kind, (model, call) in cases.items():
        for batching, candidates in {True: models.BATCHED, False: models.UNBATCHED}.items():
            row = Row(f"model.py, {kind}, {'dynamic' if batching else 'no'} batching", [call], target=2)
            yield from bench.compare(TritonPair(models.several({MODEL: model}, batching), candidates), [row])


def _archive(bench: Bench) -> list[Result]:
    return bench.compare(archives.PAIR, [Row("The same .mar, HTTP", [archives.JSON_CALL], target=8)])


def _ocr(bench: Bench) -> Iterator[Result]:
    for model, target in {ocr.CLS: 1.4, ocr.REC: 1.2}.items():
        if bench.wants(name := f"PP-OCR {model.kind}"):
            alone = model.engine_alone() if model is ocr.REC else None
            yield from bench.compare(
                model.pair(), [Row(name, [model.call()], target=target, engine_alone=alone)]
            )


def _large(bench: Bench) -> Iterator[Result]:
    """Each direction alone. The models do next to nothing, so the rows time the servers."""
    for size, count, clients in (("600 KB", 150_528, 4), ("50 MB", 12_500_000, 1)):
        names = {
            (way, encoding): name
            for way, encoding in product(("in", "out"), ("binary", "JSON"))
            if bench.wants(name := f"{size} {way}, {encoding}")
        }
        if not names:
            continue
        large, step = models.floats(count)["x"], count // 16
        setup = f'LARGE = np.random.default_rng(0).random((1, {count}), "float32")'
        cases = {
            "in": (
                PythonModel(tensor("FP32", -1), tensor("FP32", -1), f"x[:, ::{step}].copy()"),
                large,
                large[:, ::step],
            ),
            "out": (
                PythonModel(tensor("FP32", 1), tensor("FP32", -1), "LARGE", setup),
                np.ones((1, 1), "float32"),
                large,
            ),
        }
        rows = [
            Row(name, [infer_call(encoding, {"x": cases[way][1]}, {"y": cases[way][2]}, [way])], clients, 1.5)
            for (way, encoding), name in names.items()
        ]
        repository = models.several({way: case[0] for way, case in cases.items()}, batching=False)
        yield from bench.compare(TritonPair(repository, models.UNBATCHED[:clients]), rows)
