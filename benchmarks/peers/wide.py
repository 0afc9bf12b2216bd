"""Work that nothing was tuned to."""

import contextlib
import gzip
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.peers import archives, models
from benchmarks.peers.calls import TOLERANCE, Call, Headers, infer_call
from benchmarks.peers.compare import Bench, Result
from benchmarks.peers.loads import Row
from benchmarks.peers.models import DOUBLE, FLOATS, FLOATS_ANSWER, PythonModel, TritonSettings, tensor
from benchmarks.peers.ratios import SMALL_HTTP
from benchmarks.peers.servers import Contender, Pair, TritonPair, hotserve, scratch
from benchmarks.workload import error_of, hotserve_workload
from tests.support.models import paddle_direct, paddle_model
from tests.support.server import Server
from tests.support.triton import write_model

_MODELS = {
    "model": models.LINEAR,
    "tokens": PythonModel(tensor("INT64", -1), tensor("INT64", -1), "x + 1"),
    "upper": models.UPPER,
    "double": DOUBLE,
}
_STEPS = "first", "second", "third"
_TIMES_BYTES = 8  # by which the times in a reply of Paddle Serving's protocol may change its size


def measure(bench: Bench) -> list[Result]:
    return [result for part in (_tensors, _lod, _multipart, _many, _ensemble) for result in part(bench)]


def _tensors(bench: Bench) -> list[Result]:
    ids = np.random.default_rng(0).integers(50_000, size=(1, 512))
    tokens = {"x": ids}, {"y": ids + 1}
    shapes = [infer_call("binary", *models.doubled(count), ["double"]) for count in (7, 100, 900, 4000)]
    rows = [
        Row("512 int64, JSON", [infer_call("JSON", *tokens, ["tokens"])]),
        Row("512 int64, gRPC", [infer_call("gRPC", *tokens, ["tokens"])]),
        Row("100 strings, binary", [infer_call("binary", *models.strings(100), ["upper"])]),
        Row("Four shapes at once, binary", shapes),
        Row(
            "4,000 floats, JSON, gzip both ways",
            [_gzipped(infer_call("JSON", *models.doubled(4000), ["double"]))],
        ),
    ]
    repository = models.several(_MODELS, batching=True)
    # With its batcher on, Triton often leaves some of these without a reply for longer than the patience.
    crowd = Row("1,000 connections", [SMALL_HTTP], clients=1000)
    return [
        *bench.compare(TritonPair(repository, models.BATCHED), rows),
        *bench.compare(TritonPair(repository, []), [crowd]),
    ]


def _gzipped(call: Call) -> Call:
    return replace(
        call,
        body=gzip.compress(call.body),
        headers={**call.headers, "content-encoding": "gzip", "accept-encoding": "gzip"},
        is_right=lambda reply, headers: call.is_right(gzip.decompress(reply), headers),
    )


class _Lod(Pair):
    """Neither peer has LoD."""

    @contextlib.contextmanager
    def ours(self, flags: Sequence[str]) -> Iterator[Contender]:
        model = paddle_model("lod")
        with scratch() as home, hotserve(lambda: Server(model, home, *flags), "is live") as server:
            yield server


def _lod(bench: Bench) -> list[Result]:
    if not bench.wants(name := "LoD, 8 sequences, protobuf"):
        return []
    feed = {"words": np.arange(96).reshape(-1, 1), "words.lod": np.array([0, 3, 10, 30, 31, 50, 64, 80, 96])}
    (answers,) = paddle_direct(paddle_model("lod"), [feed])
    answers = {key: array for key, array in answers.items() if not key.endswith(".lod")}
    work = hotserve_workload("proto", [feed], [[answers]], TOLERANCE)

    def is_right(reply: bytes, _: Headers) -> bool:
        return error_of(work.decode(reply), answers) <= TOLERANCE

    headers = {"content-type": str(work.content_type)}
    call = Call([work.path], work.bodies[0], headers, is_right, size_varies_by=_TIMES_BYTES)
    return bench.compare(_Lod(), [Row(name, [call])])


def _multipart(bench: Bench) -> list[Result]:
    return bench.compare(
        archives.PAIR, [Row("A 50 KB multipart upload to a .mar", [archives.MULTIPART_CALL])]
    )


def _many(bench: Bench) -> list[Result]:
    names = [f"model{number:02}" for number in range(50)]
    repository = models.several(dict.fromkeys(names, models.LINEAR), batching=True)
    row = Row("50 models in one server", [infer_call("JSON", FLOATS, FLOATS_ANSWER, names)])
    return bench.compare(TritonPair(repository, models.BATCHED[:1]), [row])


def _ensemble(bench: Bench) -> list[Result]:
    def write(folder: Path, settings: TritonSettings | None) -> None:
        models.several(dict.fromkeys(_STEPS, DOUBLE), batching=True)(folder, settings)
        steps = [
            f'{{ model_name: "{step}" model_version: -1 input_map {{ key: "x" value: "{given}" }} '
            f'output_map {{ key: "y" value: "{gives}" }} }}'
            for step, given, gives in zip(_STEPS, "xab", "aby", strict=True)
        ]
        config = (
            f'platform: "ensemble"\n{DOUBLE.signature()}ensemble_scheduling {{ step [{", ".join(steps)}] }}'
        )
        (write_model(folder, "ensemble", config) / "1").mkdir()

    row = Row(
        "An ensemble of three steps", [infer_call("JSON", FLOATS, {"y": FLOATS["x"] * 8}, ["ensemble"])]
    )
    return bench.compare(TritonPair(write, models.BATCHED), [row])
