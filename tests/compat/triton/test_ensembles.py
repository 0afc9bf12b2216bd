"""Ensembles, side by side: which of them load, what they answer, and what their steps count."""

import numpy as np
import pytest

from tests.compat.triton.conftest import Pair
from tests.compat.triton.peer import RealTriton
from tests.compat.triton.test_replies import http_view, stream
from tests.support import v2
from tests.support.triton import TritonServer, states
from tests.support.wire_models import tensor, write_addsub, write_model

# A step answers with its input, and with the shape that it was given.
_SHOWS = 'return reply(y=given["x"], shape=np.int32([given["x"].shape]))'
_STREAMS = """
    sender = request.get_response_sender()
    for count in range(1, 4):
        sender.send(reply(y=count * given["x"]))
    sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""
_RESHAPE = "reshape { shape: [2] }"


def write_step(repository, name, rows, dims, more="", body=_SHOWS, scheduling=""):
    config = tensor("input", "x", "FP32", dims, more) + tensor("output", "y", "FP32", dims, more)
    config += tensor("output", "shape", "INT32", "-1" if rows else "1, -1")
    write_model(repository, name, f"max_batch_size: {rows}\n{config}{scheduling}", body)


def step(model, takes, gives, version=-1):
    maps = [f'input_map {{ key: "{own}" value: "{shared}" }}' for own, shared in takes.items()]
    maps += [f'output_map {{ key: "{own}" value: "{shared}" }}' for own, shared in gives.items()]
    return f'step {{ model_name: "{model}" model_version: {version} {" ".join(maps)} }}\n'


def write_ensemble(repository, name, config, *steps):
    (repository / name / "1").mkdir(parents=True)
    text = f'platform: "ensemble"\n{config}\nensemble_scheduling {{ {"".join(steps)} }}'
    (repository / name / "config.pbtxt").write_text(text)


def write_chain(repository, name, rows, dims, models, more="", output_more=""):
    config = f"max_batch_size: {rows}\n" + tensor("input", "x", "FP32", dims, more)
    config += tensor("output", "y", "FP32", dims, output_more or more)
    names = ["x", *(f"t{at}" for at in range(1, len(models))), "y"]
    steps = [step(model, {"x": names[at]}, {"y": names[at + 1]}) for at, model in enumerate(models)]
    write_ensemble(repository, name, config, *steps)


# By name: max_batch_size, dims, the steps, more for both tensors, and the shapes to send.
CHAINS = {
    "rows_in_rows": (4, "2", ["rows", "rows"], "", [[1, 2], [3, 2], [5, 2], [2]]),
    "rows_in_one": (0, "2", ["rows"], "", [[2], [1, 2]]),
    "one_in_rows": (4, "2", ["one"], "", [[1, 2], [2, 2]]),
    "whole_in_rows": (4, "2", ["whole", "rows"], "", [[1, 2], [3, 2]]),
    "rows_in_whole": (0, "-1, 2", ["rows", "whole"], "", [[1, 2], [3, 2], [9, 2]]),
    "back_and_forth": (0, "2", ["rows", "one", "rows", "one"], "", [[2]]),
    "free": (4, "-1", ["rows"], "", [[1, 2], [1, 3]]),
    "reshaped_step": (4, "1, 2", ["reshaping"], "", [[3, 1, 2]]),
    "reshaped_ends": (4, "1, 2", ["rows"], _RESHAPE, [[3, 1, 2]]),
    "reshaped_one": (0, "1, 2", ["rows"], _RESHAPE, [[1, 2]]),
    "nested": (0, "2", ["one_in_rows", "rows_in_one"], "", [[2]]),
}
REFUSED = {
    "too_many_rows": (16, "2", ["rows"]),
    "other_size": (4, "3", ["rows"]),
    "other_rank": (4, "1, 2", ["rows"]),
    "whole_in_one": (0, "2", ["whole"]),
    "no_such_step": (4, "2", ["nobody"]),
}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    home = tmp_path_factory.mktemp("ensembles")
    models = home / "models"
    write_step(models, "rows", 8, "2")
    write_step(models, "one", 0, "2")
    write_step(models, "whole", 0, "-1, 2")
    write_step(models, "reshaping", 8, "1, 2", _RESHAPE)
    write_step(
        models, "repeat", 0, "2", body=_STREAMS, scheduling="model_transaction_policy { decoupled: true }"
    )
    for name, (rows, dims, steps, more, _) in CHAINS.items():
        write_chain(models, name, rows, dims, steps, more)
    for name, chain in REFUSED.items():
        write_chain(models, name, *chain)
    write_chain(models, "streaming", 0, "2", ["repeat", "rows"])
    write_chain(models, "labelled", 4, "2", ["rows"], output_more='label_filename: "labels.txt"')
    (models / "labelled/labels.txt").write_text("\ndog\n")
    write_addsub(models)
    config = "max_batch_size: 4\n" + "".join(tensor("input", name, "INT32", "4") for name in "ab")
    config += "".join(tensor("output", name, "INT32", "4") for name in ("old", "new"))
    write_ensemble(
        models,
        "versions",
        config,
        step("addsub", {"a": "a", "b": "b"}, {"sum": "old"}, version=1),
        step("addsub", {"a": "a", "b": "b"}, {"sum": "new"}),
    )
    flags = ("--exit-on-error=false", "--strict-readiness=false")
    with (
        TritonServer(models, home, *flags) as ours,
        RealTriton(models, home / "triton.log", *flags) as real,
    ):
        yield Pair(ours.wait_until_started(), real)


def same(pair, call: v2.Call):
    ours, real = (http_view(v2.send(server.port, call)) for server in pair)
    if call.path.endswith("/config"):
        del ours[3]["ensemble_scheduling"]["max_inflight_requests"]  # newer than this Triton
    assert ours == real
    return ours


def ramp(shape):
    return v2.given("x", "FP32", list(range(np.prod(shape))), shape)


@pytest.mark.parametrize("name", CHAINS)
def test_chains(pair, name):
    assert states(pair.ours, name) == {"1": "READY"}
    for path in ("", "/config"):
        same(pair, v2.Call(f"/v2/models/{name}{path}"))
    first, *others = CHAINS[name][-1]
    assert v2.send(pair.real.port, v2.infer(name, ramp(first))).status == 200
    for shape in (first, *others):
        same(pair, v2.infer(name, ramp(shape), id="asked"))


@pytest.mark.parametrize("name", REFUSED)
def test_neither_loads(pair, name):
    assert [v2.send(server.port, v2.Call(f"/v2/models/{name}/ready")).status for server in pair] == [400, 400]


def test_labels(pair):
    answer = same(pair, v2.infer("labelled", ramp([1, 2]), outputs=[v2.wanted("y", classification=2)]))
    assert "1:dog" in str(answer)


def test_a_stream(pair):
    request = v2.message(
        "streaming",
        {"x": np.float32([1, 2])},
        parameters=v2.parameters(triton_enable_empty_final_response=True),
    )
    ours, real = (stream(server, [request]) for server in pair)
    for replies in (ours, real):  # whether the final flag comes alone is a matter of timing
        finals = [head[-1].pop("triton_final_response").bool_param for head, _ in replies]
        assert finals == [False] * (len(replies) - 1) + [True]
    assert [reply for reply in ours if reply[1]] == [reply for reply in real if reply[1]] == real[:3]
    same(pair, v2.Call("/v2/models/streaming/config"))
    assert same(pair, v2.infer("streaming", ramp([2])))[0] == 501


def counts(server, model):
    return [
        (
            own["version"],
            own["inference_count"],
            own["execution_count"],
            {key: own["inference_stats"][key]["count"] for key in ("success", "fail", "compute_infer")},
            [(batch["batch_size"], batch["compute_infer"]["count"]) for batch in own["batch_stats"]],
        )
        for own in v2.send(server.port, v2.Call(f"/v2/models/{model}/stats")).json["model_stats"]
    ]


def test_versions_and_statistics(pair):
    inputs = [v2.given(name, "INT32", list(range(12)), [3, 4]) for name in "ab"]
    same(pair, v2.infer("versions", *inputs))
    same(pair, v2.infer("versions", *inputs, outputs=[v2.wanted("old")]))
    same(pair, v2.infer("versions", inputs[0]))
    for model in ("versions", "addsub"):
        assert counts(pair.ours, model) == counts(pair.real, model)
    assert [rows for _, rows, *_ in counts(pair.ours, "addsub")] == [6, 3]
