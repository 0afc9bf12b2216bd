"""Ids, JSON logs and traces of every kind of call, on one server."""

import json
import re
import time

import grpc
import numpy as np
import pytest

from tests.graphs.ensembles import write_ensemble, write_step
from tests.observing.helpers import PROMPT_SPANS, Scrape, entries
from tests.support import v2
from tests.support.program import PATIENCE
from tests.support.triton import TritonServer, adder, write_onnx_model
from tests.support.v2 import Call, send

X = v2.given("x", "FP32", [[1, 2]])
ARRAYS = {"x": np.array([[1, 2]], "float32")}
FORGERY = "one\n2030-01-01 00:00:00,000 ERROR supervisor[1] forged"


@pytest.fixture(scope="module")
def server(tmp_path_factory, receiver):
    home = tmp_path_factory.mktemp("observed")
    write_onnx_model(home / "models", "add", adder(1))
    answers = f"""if x[0, 0] < 0: raise ValueError({FORGERY!r})
    time.sleep(0.05); pb.Logger.log_info('ran'); return reply(x)"""
    write_step(home / "models", "slow", answers)
    write_ensemble(home / "models", "twice", "slow x=x > middle", "slow x=middle > out")
    flags = ["--log-format=json", "--access-log", f"--trace-endpoint={receiver.url}", "--gateways=2"]
    env = PROMPT_SPANS | {"OTEL_SERVICE_NAME": "shop", "OTEL_EXPORTER_OTLP_HEADERS": "x-key=secret-key"}
    with TritonServer(home / "models", home, *flags, env=env) as started:
        yield started.wait_until_started()


def over_grpc(server, message, *metadata) -> str:
    """Returns the id in the trailers."""
    with v2.channel(server.grpc_port) as channel:
        try:
            _, call = v2.stub(channel).ModelInfer.with_call(message, PATIENCE, metadata)
            assert "x-model-version" in dict(call.trailing_metadata())
        except grpc.RpcError as error:
            call = error
        return dict(call.trailing_metadata())["x-request-id"]


def test_the_id_is_the_headers_or_the_messages_or_new(server):
    def over_http(**options) -> str:
        return send(server.port, v2.infer("add", X, **options)).headers["x-request-id"]

    assert over_http(headers={"X-Request-Id": "header"}, id="body") == "header"
    assert over_http(id="body") == "body"
    assert over_grpc(server, v2.message("add", ARRAYS, id="body"), ("x-request-id", "header")) == "header"
    assert over_grpc(server, v2.message("add", ARRAYS, id="body")) == "body"
    made = [over_http(), over_http(id="a\r\nx-forged: b"), over_http(headers={"x-request-id": "x" * 129})]
    made += [over_grpc(server, v2.message(model, ARRAYS, id="中")) for model in ("add", "none")]
    assert len(set(made)) == 5 and all(re.fullmatch(r"[0-9a-f]{12}-\d+", each) for each in made)


def test_the_access_log_has_each_call_once_without_its_query(server):
    reply = send(server.port, Call("/v2/models/add/infer?key=hidden", {"inputs": [X], "id": "logged"}))
    (entry,) = entries(server, request_id="logged")
    assert entry.items() >= {"role": "gateway", "peer": "127.0.0.1", "status": 200, "model": "add"}.items()
    assert (entry["call"], entry["version"]) == (
        "POST /v2/models/add/infer",
        reply.headers["x-model-version"],
    )
    over_grpc(server, v2.message("none", ARRAYS), ("x-request-id", "absent"))
    (entry,) = entries(server, request_id="absent")
    assert (entry["call"], entry["status"]) == ("/inference.GRPCInferenceService/ModelInfer", "NOT_FOUND")
    assert "hidden" not in server.log and "secret-key" not in server.log


def test_a_failure_is_logged_under_the_id_that_the_client_gets(server, receiver):
    reply = send(server.port, v2.infer("slow", v2.given("x", "FP32", [[-1, 0]])))
    request_id = reply.headers["x-request-id"]
    (entry,) = entries(server, request_id=request_id, level="WARNING")
    assert (reply.status, entry["model"], FORGERY in entry["error"]) == (500, "slow", True)
    call, waited = receiver.trace_of(request_id)
    assert (entry["trace_id"], FORGERY in call.error, FORGERY in waited.error) == (call.trace, True, True)


def test_every_process_logs_json(server):
    send(server.port, v2.infer("slow", X))
    assert entries(server, role="worker", message="slow: ran")
    (live,) = entries(server, role="supervisor", model="add", event="is live")
    assert live["version"] == send(server.port, v2.infer("add", X)).headers["x-model-version"]


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_spans_continue_the_clients_trace(server, receiver, transport):
    trace, parent = transport.encode().hex() * 4, "b7ad6b7169203331"
    headers = {"traceparent": f"00-{trace}-{parent}-01", "x-request-id": transport}
    before = time.time_ns()
    if transport == "http":
        send(server.port, v2.infer("slow", X, headers=headers))
    else:
        over_grpc(server, v2.message("slow", ARRAYS), *headers.items())
    call, queue, run = receiver.trace_of(transport)
    assert call.name == {"http": "POST slow", "grpc": "inference.GRPCInferenceService/ModelInfer"}[transport]
    assert (call.trace, call.parent, call.error) == (trace, parent, None)
    assert [(span.name, span.parent) for span in (queue, run)] == [("queue", call.id), ("run", call.id)]
    assert before <= call.start <= queue.start <= queue.end == run.start <= run.end - 50e6 <= call.end - 50e6
    assert (receiver.resource["service.name"], receiver.headers["x-key"]) == ("shop", "secret-key")


def test_the_clients_choice_not_to_sample_holds_and_nonsense_begins_a_trace(server, receiver):
    send(server.port, v2.infer("add", X, headers={"traceparent": f"00-{'a' * 32}-{'b' * 16}-00"}, id="quiet"))
    send(server.port, v2.infer("add", X, headers={"traceparent": "00-nonsense"}, id="fresh"))
    assert receiver.trace_of("fresh")[0].parent == ""
    assert "trace_id" not in entries(server, request_id="quiet")[0]
    assert not [span for span in receiver.spans if span.trace == "a" * 32]


def test_a_graphs_steps_have_spans(server, receiver):
    assert send(server.port, v2.infer("twice", X, id="graph")).data("out") == [1, 2]
    call, *spans = receiver.trace_of("graph")
    first, second = (span for span in spans if span.name.startswith("step"))
    assert first.parent == second.parent == call.id and first.end <= second.start
    for step in (first, second):
        assert step.attributes["hotserve.model"] == "slow"
        assert [span.name for span in spans if span.parent == step.id] == ["queue", "run"]


def test_a_request_that_is_decoded_in_a_thread_keeps_its_trace(server, receiver):
    padded = json.dumps({"inputs": [X]}).encode() + b" " * (2 << 20)
    assert send(server.port, Call("/v2/models/add/infer", padded, {"x-request-id": "large"})).status == 200
    assert [span.name for span in receiver.trace_of("large")] == ["POST add", "queue", "run"]


def test_a_stream_is_one_call_with_spans_for_each_request(server, receiver):
    messages = [v2.message("add", ARRAYS), v2.message("slow", {"x": -ARRAYS["x"]}, id="second")]
    with v2.channel(server.grpc_port) as channel:
        call = v2.stub(channel).ModelStreamInfer(iter(messages), PATIENCE, [("x-request-id", "stream")])
        assert len(list(call)) == 2 and dict(call.trailing_metadata()) == {"x-request-id": "stream"}
    assert sorted(span.name for span in receiver.trace_of("stream")[1:]) == ["queue", "queue and run", "run"]
    (failure,) = entries(server, request_id="stream", level="WARNING")
    assert failure["message"].startswith("request stream (second) for model 'slow' failed")


def test_our_metrics_agree_with_tritons_and_stay_apart_from_them(server):
    send(server.port, v2.infer("add", X))
    assert send(server.port, Call("/v2/models/add/infer", b"{broken")).status == 400
    ours, theirs = Scrape(server.metrics_port), send(server.metrics_port, Call("/metrics")).body.decode()
    answered = ours("requests_total", model="add", outcome="ok")
    assert f'nv_inference_request_success{{model="add",version="1"}} {answered}' in theirs
    assert "hotserve_" not in theirs
    assert ours("error_replies_total", protocol="http", status="400") == 1
    assert (ours("ready"), ours("model_ready", model="twice"), ours("gateways")) == (1, 1, 2)
    assert ours("model_version_info", model="add", label="1") == 1
    ours.check_with_promtool()
