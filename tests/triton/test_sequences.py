"""`sequence_batching`, for Python models and tensor models, behind two gateways."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient

from tests.support.onnx_models import write_onnx
from tests.support.python_models import TENSORS, Caller, Stream, add_version, failure, source, write_models
from tests.support.server import wait_until
from tests.support.triton import TritonServer

_CONTROLS = """
    control_input [
      { name: "START" control { kind: CONTROL_SEQUENCE_START int32_false_true: [5, 6] } },
      { name: "END" control { kind: CONTROL_SEQUENCE_END bool_false_true: [false, true] } },
      { name: "READY" control { kind: CONTROL_SEQUENCE_READY fp32_false_true: [0, 1] } },
      { name: "ID" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_UINT64 } }
    ]
"""
_PATIENT = "max_sequence_idle_microseconds: 600000000"
# Keeps a total for each row of the batch, as a model for `direct` may.
BY_ROW = source("""
    def initialize(self, args):
        self.totals, self.version = {}, args["model_version"]

    def execute(self, requests):
        responses = []
        for row, request in enumerate(requests):
            if value(request, "START").item() == 6:
                self.totals[row] = 0
            if value(request, "READY").item():
                self.totals[row] += int(word(request))
            controls = [value(request, name) for name in ("START", "END", "READY", "ID")]
            responses.append(say({
                "total": self.totals.get(row), "row": row, "version": self.version, "pid": os.getpid(),
                "controls": [[str(control.dtype), control.tolist()] for control in controls],
                "batch": [[value(r, "READY").item(), r.correlation_id(), r.flags()] for r in requests],
            }))
        return responses
""")
BY_STATE = source("""
    def execute(self, requests):
        responses = []
        for request in requests:
            seen = np.append(value(request, "SEEN"), [[int(word(request))]], 1).astype(np.int32)
            responses.append(say(seen[0].tolist(), pb.Tensor("SEEN_NEXT", seen)))
        return responses
""")
_STATE = """
    state {
      input_name: "SEEN" output_name: "SEEN_NEXT" data_type: TYPE_INT32 dims: -1
      initial_state { name: "first" data_type: TYPE_INT32 dims: 1 zero_data: true }
    }
"""
MODELS = {
    "direct": (TENSORS + f"sequence_batching {{ {_PATIENT} {_CONTROLS} }}", BY_ROW),
    "oldest": (
        TENSORS + f"sequence_batching {{ {_PATIENT} oldest {{ max_candidate_sequences: 2 }} {_STATE} }}",
        BY_STATE,
    ),
    "hasty": (
        TENSORS.replace("size: 4", "size: 1")
        + f"sequence_batching {{ max_sequence_idle_microseconds: 100000 {_CONTROLS} }}",
        BY_ROW,
    ),
}
_PAIR = (MODELS["direct"][0].replace("size: 4", "size: 1") + "instance_group { count: 2 }", BY_ROW)
_ONNX_CONFIG = f"""
max_batch_size: 4
input {{ name: "x" data_type: TYPE_FP32 dims: 2 }}
output {{ name: "y" data_type: TYPE_FP32 dims: 2 }}
sequence_batching {{
  {_PATIENT}
  control_input {{ name: "start" control {{ kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 1000] }} }}
  state {{
    input_name: "total" output_name: "next" data_type: TYPE_FP32 dims: 2
    initial_state {{ name: "first" data_type: TYPE_FP32 dims: 2 data_file: "first" }}
  }}
}}
"""
_ONNX_GRAPH = """(float[N,2] x, float[N,2] total, float[N,1] start) => (float[N,2] y, float[N,2] next) {
    next = Add(total, x)
    y = Add(next, start)
}"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("sequences")
    repository = write_models(home / "models", MODELS | {"swapped": MODELS["direct"], "pair": _PAIR})
    model = write_onnx(repository / "onnx/1", _ONNX_GRAPH).parent
    (model / "config.pbtxt").write_text(_ONNX_CONFIG)
    (model / "initial_state").mkdir()
    np.array([10, 20], np.float32).tofile(model / "initial_state/first")
    flags = ("--model-control-mode=explicit", "--load-model=*", "--gateways=2")
    with TritonServer(repository, home, *flags) as server:
        server.wait_until_started()
        server.repository = repository
        yield server


@pytest.fixture
def step(server):
    return stepper(server.grpc_port)


def stepper(port: int):
    caller = Caller(port)

    def step(model: str, key, number: int, flags: str = "", wait: bool = True):
        options = {"sequence_id": key, "sequence_start": "start" in flags, "sequence_end": "end" in flags}
        return (caller.ask if wait else caller.start)(model, str(number), **options)

    return step


def test_direct_keeps_a_sequence_in_its_row_and_fills_the_rows_before_it(step):
    first = step("direct", 11, 1, "start")
    assert first["controls"] == [
        ["int32", [[6]]],
        ["bool", [[False]]],
        ["float32", [[1]]],
        ["uint64", [[11]]],
    ]
    assert step("direct", 12, 100, "start")["batch"] == [[0, 0, 0], [1, 12, 1]]
    last = step("direct", 11, 2, "end")
    assert (last["total"], last["row"], last["controls"][:2]) == (
        3,
        0,
        [["int32", [[5]]], ["bool", [[True]]]],
    )
    last = step("direct", 12, 200, "end")
    assert (last["total"], last["row"]) == (300, 1)


def test_requests_that_belong_to_no_sequence_are_refused(step):
    assert "START" in failure(step("direct", 21, 1))[1]
    outcomes = [step("direct", 0, 1, "start"), step("direct", 21, 1), step("direct", "text", 1, "start end")]
    assert [failure(outcome)[0] for outcome in outcomes] == ["INVALID_ARGUMENT"] * 3


def test_state_is_carried_along_and_a_sequence_waits_for_a_free_slot(step):
    assert [step("oldest", key, 1, "start") for key in ("a", "b")] == [[0, 1]] * 2
    third = step("oldest", "c", 7, "start end", wait=False)
    assert step("oldest", "b", 2) == [0, 1, 2]
    assert step("oldest", "b", 5, "start") == [0, 5]
    assert step("oldest", "a", 3, "end") == [0, 1, 3]
    assert third() == [0, 7]
    assert step("oldest", "b", 6, "end") == [0, 5, 6]


def test_a_new_sequence_finds_the_instance_with_a_free_slot(server):
    def step(key: int, flags: str) -> int:
        body = {
            "inputs": [{"name": "IN", "datatype": "BYTES", "shape": [1, 1], "data": ["1"]}],
            "parameters": {"sequence_id": key, f"sequence_{flags}": True},
        }
        _, reply = server.call("POST", "/v2/models/pair/infer", body)
        return json.loads(reply["outputs"][0]["data"][0])["pid"]

    wait_until(lambda: len(live_workers(server, "pair")) == 2)
    taken = step(100, "start")
    for key in range(1, 9):
        assert step(key, "start") == step(key, "end") != taken


def live_workers(server, name: str) -> list:
    (model,) = [model for model in server.status()["models"] if model["name"] == name]
    return [worker for worker in model["workers"] if worker["state"] == "live"]


def test_an_idle_sequence_loses_its_slot(step):
    assert step("hasty", 1, 1, "start")["total"] == 1
    assert step("hasty", 2, 5, "start end")["total"] == 5
    assert "START" in failure(step("hasty", 1, 1))[1]


def test_requests_sent_without_waiting_keep_their_order(server):
    with Stream(server.grpc_port) as stream:
        for number in range(1, 41):
            for key in (31, 32, 33):
                flags = {"sequence_start": number == 1, "sequence_end": number == 40}
                stream.send("direct", str(number), sequence_id=key, **flags)
        totals = {31: [], 32: [], 33: []}
        for answer, _ in [stream.receive() for _ in range(120)]:
            totals[answer["controls"][3][1][0][0]].append(answer["total"])
    assert list(totals.values()) == [np.arange(1, 41).cumsum().tolist()] * 3


def test_a_tensor_model_gets_controls_and_state(server):
    def run(key: int) -> list:
        answers = []
        for number in range(3):
            # A connection for each request, so that they arrive at both gateways.
            with httpclient.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
                x = httpclient.InferInput("x", [1, 2], "FP32").set_data_from_numpy(np.full((1, 2), key, "f"))
                flags = {"sequence_start": number == 0, "sequence_end": number == 2}
                result = client.infer("onnx", [x], sequence_id=key, **flags)
                assert [output["name"] for output in result.get_response()["outputs"]] == ["y"]
                answers += result.as_numpy("y").tolist()
        return answers

    with ThreadPoolExecutor(8) as pool:
        for key, answers in enumerate(pool.map(run, range(1, 17)), 1):
            assert answers == [[1010 + key, 1020 + key], *([10 + n * key, 20 + n * key] for n in (2, 3))]


def test_a_request_of_a_sequence_has_one_row(server):
    x = grpcclient.InferInput("x", [2, 2], "FP32").set_data_from_numpy(np.ones((2, 2), "f"))
    with pytest.raises(grpcclient.InferenceServerException, match=r"INVALID_ARGUMENT.*batch.size"):
        Caller(server.grpc_port).client.infer("onnx", [x], sequence_id=1, sequence_start=True)


def test_sequences_stay_on_their_version_across_a_swap_and_are_lost_with_their_worker(server, step):
    keys = (1, 2, 4, 8)
    (old,) = {step("swapped", key, key, "start")["pid"] for key in keys}
    add_version(server.repository / "swapped", 2, BY_ROW)
    Caller(server.grpc_port).client.load_model("swapped")
    new = step("swapped", 9, 9, "start")
    ends = [step("swapped", key, 1, "end") for key in keys]
    assert [(end["version"], end["total"]) for end in ends] == [("1", key + 1) for key in keys]
    assert new["version"] == "2"
    wait_until(lambda: old not in [process.pid for process in server.processes()])

    os.kill(new["pid"], signal.SIGKILL)
    assert failure(step("swapped", 9, 1))[0] == "INTERNAL"
    assert step("swapped", 9, 4, "start end")["total"] == 4
