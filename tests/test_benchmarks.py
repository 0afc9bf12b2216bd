"""The benchmarks count what they should. Nothing here depends on speed."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.load import Replies, measure
from benchmarks.peers import h2load, models
from benchmarks.peers.calls import Unfit, infer_call
from benchmarks.peers.models import FLOATS, FLOATS_ANSWER
from benchmarks.peers.servers import TritonPair
from benchmarks.tally import Tally
from benchmarks.workload import hotserve_workload
from serving.dialects.paddle.layout import describe
from tests.support.models import LINEAR_BIAS, LINEAR_WEIGHTS, paddle_model
from tests.support.program import PROJECT, run
from tests.support.server import free_port

FEEDS = [{"x": np.full((1, 13), value, "float32")} for value in (1, 2)]


def load(port, workload):
    return measure(port, workload, clients=2, seconds=0.1, warm_up=0, processes=2)


def test_the_generator_counts_wrong_answers_and_failures(serve):
    model = paddle_model("linear_pdmodel")
    server = serve(model)
    (output,) = describe(model).fetches
    right = [{output.name: feed["x"] @ LINEAR_WEIGHTS + LINEAR_BIAS} for feed in FEEDS]
    for transport in ("proto", "json", "grpc"):
        # The second model's answers are those of other requests, and the third's are half right.
        workload = hotserve_workload(transport, FEEDS, [right, right[::-1], right[:1] * 2], 1e-4)
        replies = load(server.port, workload)
        assert replies.versions == [server.first_version]
        assert (replies.failed, replies.wrong()) == (0, 0)
        assert replies.wrong({server.first_version: 1}) == replies.wrong({"other": 0}) == len(replies)
        assert 0 < replies.wrong({server.first_version: 2}) < len(replies)

        refused = load(server.port, replace(workload, bodies=[b"\xff" * 100_000]))
        assert len(refused) == 0
        assert refused.failed >= 2
        assert all(re.match("HTTP 400|INVALID_ARGUMENT", reason) for reason in refused.failures)
        assert load(free_port(), workload).failed >= 2


@pytest.mark.skipif(not shutil.which("h2load"), reason="h2load is not installed")
def test_the_comparison_with_peers_takes_no_figure_from_wrong_or_failed_replies():
    with TritonPair(models.several({"model": models.LINEAR}, batching=True), ()).ours(()) as server:
        for encoding, port in {"JSON": server.port, "binary": server.port, "gRPC": server.grpc_port}.items():
            right = infer_call(encoding, FLOATS, FLOATS_ANSWER)
            size = right.verify(port)
            assert h2load.send(port, [right], [size], clients=2, count=10).count == 10
            with pytest.raises(Unfit, match=f"came to {10 * size} bytes"):
                h2load.send(port, [right], [size + 1], clients=2, count=10)

            with pytest.raises(Unfit, match="wrong answer"):
                infer_call(encoding, FLOATS, {"y": FLOATS_ANSWER["y"] + 1}).verify(port)

            refused = infer_call(encoding, {"x": FLOATS["x"][:, 1:]}, FLOATS_ANSWER)
            with pytest.raises(Unfit, match=r"HTTP 400|INVALID_ARGUMENT"):
                refused.verify(port)
            # A failed gRPC call has the HTTP status 200, so only its size gives it away.
            with pytest.raises(Unfit, match="came to" if refused.is_grpc else "10 of 10 requests failed"):
                h2load.send(port, [refused], [size], clients=2, count=10)

        with pytest.raises(Unfit, match="10 of 10 requests failed"):
            h2load.send(free_port(), [right], [size], clients=2, count=10)


def test_a_gap_is_a_silence_of_all_clients():
    tallies = [Tally(None), Tally(None)]
    for tally, version, times in zip(tallies, ("old", "new"), ([1, 2, 9], [4, 5, 10]), strict=True):
        tally.versions[version] = 0
        tally.done.extend(times)
        for column in (tally.latency, tally.version, tally.matches):
            column.extend([0] * len(times))
    replies = Replies(tallies, began=0.5, start=1, end=11)
    assert replies.longest_gap() == (4, 5)
    assert replies.longest_gap(end=5) == (2, 2)
    assert replies.first_from("new") == 4
    assert Replies(tallies, began=0.5, start=1, end=20).longest_gap() == (10, 10)


@pytest.mark.slow
def test_a_dry_run_of_the_gpu_benchmark_prints_its_rows():
    brief = "--gpu_ids -1 --clients 4 --swaps 1 --seconds 0.2 --warm_up 0 --calm_seconds 0.2"
    done = run("benchmarks.gpu", "--model", PROJECT / "deploy_model", *brief.split(), cwd=PROJECT)
    assert done.returncode == 0, done.stderr
    for served_by in ("The engine alone", "hotserve, HTTP", "hotserve, gRPC", "Plain worker, HTTP"):
        assert re.search(rf"\| fp32 \| {served_by} \|.* 0 \|\n", done.stdout)
    assert "| Failed | 0 |" in done.stdout
    assert re.search(r"Stamp to live, median and worst, s \| \d", done.stdout)
