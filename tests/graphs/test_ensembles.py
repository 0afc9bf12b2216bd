"""Triton's ensembles, through its own clients."""

import queue
import shutil
import threading

import numpy as np
import pytest
from tritonclient import grpc
from tritonclient.http import InferenceServerClient
from tritonclient.utils import InferenceServerException

from tests.graphs.ensembles import write_ensemble, write_step
from tests.releases.helpers import command
from tests.server.helpers import stamp
from tests.support import v2
from tests.support.program import PATIENCE
from tests.support.server import wait_until
from tests.support.triton import TritonServer, adder, infer, states, write_model, write_onnx_model

X = np.array([[1, 2]], "float32")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("ensembles")


@pytest.fixture(scope="module")
def server(home):
    models = home / "models"
    labelled = 'max_batch_size: 4 output { name: "y" label_filename: "labels.txt" }'
    (write_onnx_model(models, "plus_one", adder(1), labelled) / "labels.txt").write_text("low\nhigh\n")
    write_step(models, "double", "return reply(2 * x)")
    write_step(models, "sum", "return reply(x + others[0])", takes="x z")
    write_ensemble(
        models, "diamond", "sum x=a z=b > out", "plus_one x=x > a", "double x=x > b", outputs="out a"
    )
    write_ensemble(models, "nested", "plus_one x=x > a", "inner x=a > b", "plus_one x=b > out")
    write_ensemble(models, "inner", "double x=x > y", outputs="y")
    for own, other in ("ab", "ba"):  # each returns only once the other has begun
        body = f'open("{home}/{own}", "w").close(); await_file("{home}/{other}", request); return reply(x)'
        write_step(models, f"meet_{own}", body)
    write_ensemble(models, "meeting", "meet_a x=x > a", "meet_b x=x > b", "sum x=a z=b > out")
    batching = "dynamic_batching { preferred_batch_size: 3 max_queue_delay_microseconds: 60000000 }"
    write_step(models, "counter", "return reply(x * 0 + len(requests))", more=batching)
    write_ensemble(models, "batched", "plus_one x=x > a", "counter x=a > out")
    write_step(
        models,
        "picky",
        'return reply(x) if x.min() > 0 else pb.InferenceResponse(error=pb.TritonError("no"))',
    )
    write_ensemble(models, "fussy", "plus_one x=x > out", "picky x=x > checked", outputs="out checked")
    waits = (
        f'open("{home}/began", "w").close(); await_file("", request); open("{home}/cancelled", "w").close()'
    )
    write_step(models, "endless", f"{waits}; return reply(x)")
    write_ensemble(models, "stuck", "plus_one x=x > a", "endless x=a > out")
    streams = (
        "sender = request.get_response_sender(); [sender.send(reply(x * n)) for n in range(3)]; "
        'sender.send(pb.InferenceResponse(error=pb.TritonError("spent"))); sender.send(flags=1)'
    )
    write_step(models, "repeat", streams, more="model_transaction_policy { decoupled: true }")
    write_ensemble(models, "stream", "repeat x=x > each", "double x=x > once", "sum x=each z=once > out")
    counts = "[request.get_response_sender().send(reply(x * n), n == 3) for n in (1, 2, 3)]"
    write_step(models, "count", counts, more="model_transaction_policy { decoupled: true }")
    backwards = (
        "answer.held = [(request.get_response_sender(), x), *getattr(answer, 'held', ())]; "
        "[sender.send(reply(x), 1) for sender, x in answer.held if len(answer.held) == 3]"
    )
    write_step(models, "backwards", backwards)
    write_ensemble(models, "ordered", "count x=x > each", "backwards x=each > out")
    bursts = "[request.get_response_sender().send(reply(x * n), n == 1499) for n in range(1500)]"
    sent = f'open("{home}/sent", "w").close()'
    write_step(models, "burst", f"{bursts}; {sent}", more="model_transaction_policy { decoupled: true }")
    write_step(models, "late", f'await_file("{home}/sent", request); return reply(x)')
    write_ensemble(models, "bursting", "burst x=x > each", "late x=each > out")
    write_ensemble(models, "rowless", "double x=x > out", rows=0)
    totals = "answer.total = x + (0 if request.flags() & 1 else answer.total); return reply(answer.total)"
    write_step(models, "total", totals, more="sequence_batching { max_sequence_idle_microseconds: 60000000 }")
    write_ensemble(models, "running", "double x=x > a", "total x=a > out")

    write_ensemble(models, "cycle", "plus_one x=b > a", "double x=a > b", "sum x=x z=b > out")
    write_ensemble(models, "missing", "nobody x=x > out")
    write_ensemble(models, "unfed", "sum x=x > out")
    write_ensemble(models, "misnamed", "double q=x > out")
    write_ensemble(models, "unproduced", "double x=nothing > out")
    write_ensemble(models, "misshapen", "double x=x > out", more="dims: 3")
    write_ensemble(models, "itself", "itself x=x > y", outputs="y")
    with TritonServer(models, home, "--exit-on-error=false", "--gateways=2") as server:
        yield server.wait_until_started()


def test_branches_join_and_each_step_is_counted(server):
    version, outputs = infer(server, "diamond", x=X)
    assert (version, outputs["out"].tolist(), outputs["a"].tolist()) == ("1", [[4, 7]], [[2, 3]])
    with InferenceServerClient(server.http_url) as client:
        assert client.get_model_metadata("diamond")["platform"] == "ensemble"
        for model in ("diamond", "sum"):
            (stats,) = client.get_inference_statistics(model)["model_stats"]
            assert stats["inference_count"] == stats["inference_stats"]["success"]["count"] >= 1
    assert infer(server, "nested", "1", x=X)[1]["out"].tolist() == [[5, 7]]


def test_an_output_has_the_labels_of_its_step(server):
    body = {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}],
        "outputs": [{"name": "a", "parameters": {"classification": 1}}],
    }
    (output,) = server.call("POST", "/v2/models/diamond/infer", body)[1]["outputs"]
    assert output["data"] == ["3.000000:1:high"]


def test_independent_branches_run_at_once(server):
    assert infer(server, "meeting", x=X)[1]["out"].tolist() == [[2, 4]]


def test_a_step_batches_across_requests(server):
    answers = []
    threads = [
        threading.Thread(target=lambda: answers.append(infer(server, "batched", x=X))) for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [outputs["out"].tolist() for _, outputs in answers] == [[[3, 3]]] * 3


def test_a_steps_failure_names_it_and_an_unwanted_step_does_not_run(server):
    with pytest.raises(InferenceServerException, match="in step 'picky': no"):
        infer(server, "fussy", x=-X)
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [-1, -2]}]}
    status, reply = server.call("POST", "/v2/models/fussy/infer", {**body, "outputs": [{"name": "out"}]})
    assert (status, [output["data"] for output in reply["outputs"]]) == (200, [[0, -1]])


def grpc_input():
    return [grpc.InferInput("x", [1, 2], "FP32").set_data_from_numpy(X)]


@pytest.mark.parametrize("timeout", [None, 1.0])
def test_a_cancellation_or_a_deadline_reaches_the_running_step(server, home, timeout):
    with grpc.InferenceServerClient(server.grpc_url) as client:
        call = client.async_infer("stuck", grpc_input(), lambda result, error: None, client_timeout=timeout)
        wait_until((home / "began").exists)
        if timeout is None:
            call.cancel()
        wait_until((home / "cancelled").exists)
    for name in ("began", "cancelled"):
        (home / name).unlink()


def test_a_stream_flows_through_the_later_steps(server):
    replies = queue.Queue()
    with grpc.InferenceServerClient(server.grpc_url) as client:
        client.start_stream(lambda result, error: replies.put(error or result.as_numpy("out")))
        client.async_stream_infer("stream", grpc_input())
        client.stop_stream()  # returns once the request has ended
    *given, last = replies.queue
    assert [each.tolist() for each in given] == [[[2, 4]], [[3, 6]], [[4, 8]]]
    assert "spent" in str(last)


def test_later_steps_keep_a_streams_order_and_its_final_flag(server):
    replies = queue.Queue()
    with grpc.InferenceServerClient(server.grpc_url) as client:
        client.start_stream(lambda result, error: replies.put(error or result))
        client.async_stream_infer("ordered", grpc_input())
        given = [replies.get(timeout=PATIENCE) for _ in range(3)]
    assert [each.as_numpy("out")[0, 0] for each in given] == [1, 2, 3]
    finals = [each.get_response().parameters["triton_final_response"].bool_param for each in given]
    assert finals == [False, False, True]


def test_a_burst_of_replies_waits_for_a_slower_step(server):
    events = v2.send(server.port, v2.Call("/v2/models/bursting/generate_stream", {"x": [1, 0]})).events
    assert [event.get("out") for event in events] == [[n, 0] for n in range(1500)]


def test_a_batch_axis_is_added_and_dropped_where_only_one_side_has_it(server):
    assert infer(server, "rowless", x=X[0])[1]["out"].tolist() == [2, 4]


def test_a_sequence_keeps_its_state_in_a_step(server):
    steps = [{"sequence_start": True}, {}, {"sequence_end": True}]
    totals = [infer(server, "running", options={"sequence_id": 7, **step}, x=X)[1]["out"] for step in steps]
    assert [total[0, 0] for total in totals] == [2, 4, 6]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("cycle", "its steps form a cycle: 'plus_one' -> 'double' -> 'plus_one'"),
        ("missing", "its step 'nobody' is not served: there is no such model"),
        ("unfed", "nothing gives step 'sum' its input 'z'"),
        ("misnamed", "step 'double' has no input 'q'; it has 'x'"),
        ("unproduced", "step 'double' needs the tensor 'nothing'"),
        ("misshapen", "output 'out' as float32 of shape [-1, 2, 3], but 'y' from step 'double' is"),
        ("itself", "the graphs form a cycle: 'itself' -> 'itself'"),
    ],
)
def test_a_bad_ensemble_is_an_error_at_load(server, model, reason):
    (state,) = states(server, model).values()
    assert state.startswith("UNAVAILABLE") and reason in state


def test_no_reply_mixes_two_releases_in_poll_mode(tmp_path):
    models = tmp_path / "models"

    def release(number):
        write_onnx_model(models, "first", adder(1000 * number), version=number)
        write_step(models, "second", f"return reply(x + {number})", version=number)

    release(1)
    write_ensemble(models, "both", "first x=x > a", "second x=a > out")
    flags = ("--model-control-mode=poll", "--repository-poll-secs=1", "--repository-settle-secs=0.3")
    seen, failures, stop = set(), [], threading.Event()

    def ask():
        try:
            while not stop.is_set():
                seen.add(infer(server, "both", x=0 * X)[1]["out"][0, 0])
        except Exception as failure:
            failures.append(failure)

    with TritonServer(models, tmp_path, *flags) as server:
        server.wait_until_started()
        threads = [threading.Thread(target=ask) for _ in range(3)]
        try:
            for thread in threads:
                thread.start()
            wait_until(lambda: seen or failures)
            release(2)
            wait_until(lambda: 2002 in seen or failures)
            # A new definition, with a step of its own, arrives with new versions.
            release(3)
            write_step(models, "third", "return reply(-x)")
            write_ensemble(models, "both", "first x=x > a", "second x=a > b", "third x=b > out")
            wait_until(lambda: -3003 in seen or failures)
            command(server, "rollback", "--name", "both")
            assert infer(server, "both", x=0 * X)[1]["out"][0, 0] == 2002
        finally:
            stop.set()
            for thread in threads:
                thread.join()
    assert (failures, seen) == ([], {1001, 2002, -3003})
    with TritonServer(models, tmp_path, *flags, "--exit-on-error=false", port=server.port) as server:
        assert infer(server.wait_until_started(), "both", x=0 * X)[1]["out"][0, 0] == 2002


def test_a_load_call_brings_the_steps_and_can_take_them_away(tmp_path):
    models = tmp_path / "models"
    for name in ("own", "lent"):
        write_onnx_model(models, name, adder(1))
    write_ensemble(models, "both", "own x=x > a", "lent x=a > out")
    with (
        TritonServer(models, tmp_path, "--model-control-mode=explicit", "--load-model=own") as server,
        InferenceServerClient(server.wait_until_started().http_url) as client,
    ):
        client.load_model("both")
        assert infer(server, "both", x=X)[1]["out"].tolist() == [[3, 4]]
        client.unload_model("both", unload_dependents=True)
        assert [client.is_model_ready(name) for name in ("both", "own", "lent")] == [False, True, False]
        shutil.rmtree(models / "lent")
        with pytest.raises(InferenceServerException, match="its step 'lent' is not served"):
            client.load_model("both")


def test_an_ensemble_that_comes_or_goes_undoes_no_rollback_and_leaves_no_hold(tmp_path):
    models = tmp_path / "models"
    write_onnx_model(models, "step", adder(1))
    write_onnx_model(models, "other", adder(0))
    with TritonServer(models, tmp_path, "--model-control-mode=poll", "--repository-poll-secs=600") as server:

        def announce(event: str) -> None:
            stamp(models)
            server.expect(event)

        server.wait_until_started()
        write_onnx_model(models, "step", adder(2), version=2)
        announce("'step'.*is live")
        command(server, "rollback", "--name", "step")
        write_ensemble(models, "both", "step x=x > a", "other x=a > out")
        announce("graph 'both'.*is live")
        assert not any(model["candidate"] for model in server.status()["models"])
        assert infer(server, "both", x=X)[1]["out"].tolist() == [[2, 3]]

        write_onnx_model(models, "step", adder(3), version=3)
        write_model(models, "other", None, {"2/model.onnx": b"broken"})
        announce("'step'.*is held back")
        shutil.rmtree(models / "both")
        announce("'step'.*is live")
        assert infer(server, "step", x=X)[1]["y"].tolist() == [[4, 5]]
