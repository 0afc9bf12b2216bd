"""What handlers see and what clients get. tests/compat/torchserve holds the same against the real server."""

import http.client
import json
import re
import shutil
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest
import urllib3
from tritonclient.grpc import service_pb2

from tests.support.server import wait_until
from tests.support.torchserve import HANDLERS, adder_archive, archive

MULTIPART = urllib3.encode_multipart_formdata(
    [("a", "0"), ("a", "1"), ("名", ("x.json", "[1]", "application/json")), ("raw", ("x", b"\xff", None))]
)


def register(server, name, handler="probe", query="", **options):
    server.must("POST", f"/models?url={archive(server.store, name, handler, **options).name}{query}")


def together(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: call(), calls))


@pytest.mark.parametrize(
    ("body", "content_type", "seen"),
    [
        (b'{"a": 1}', "application/json; charset=utf-8", {"body": {"a": 1}}),
        (b"{", "application/json", {"body": bytearray(b"{")}),
        ("é".encode(), "text/csv", {"body": "é"}),
        (b"x" * 20_000, "application/octet-stream", {"body": bytearray(b"x" * 20_000)}),
        (
            b"a=1+2&b=%ff",
            "application/x-www-form-urlencoded",
            {"a": bytearray(b"1 2"), "b": bytearray(b"\xff")},
        ),
        (*MULTIPART, {"a": bytearray(b"1"), "名": [1], "raw": bytearray(b"\xff")}),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_handler_gets_each_kind_of_body(server, body, content_type, seen):
    reply = server.predict("probe/1.0/a/b?dropped=1", body, headers={"Content-Type": content_type})
    data = {name: [type(value).__name__, repr(value)] for name, value in seen.items()}
    assert reply.json() == {"data": data, "explain": "False", "url_path": "a/b"}
    assert reply.headers["x-model-version"] == server.model()["version"]
    assert "content-type" not in reply.headers


def test_a_handler_has_its_context_and_neither_torch_nor_blacklisted_variables(server):
    context = server.predict("probe", do="context").json()
    assert (context["yaml"], context["in model_dir"], context["id"]) == ({"own": {"key": 1}}, True, 36)
    assert server.predict("probe", do="process").json() == {"torch": False, "batch": 1, "secret": None}


@pytest.mark.parametrize(
    ("do", "status", "message"),
    [
        ("raise", 503, "Prediction failed"),
        ("cuda", 507, "Out of resources"),
        ("teapot", 418, "short and stout"),
        ("short", 503, "number of batch response mismatched"),
        ("numpy", 503, "Unsupported model output data type."),
        ("split", 503, "Unsupported model output data type."),
        ("huge", 500, "The reply has 200000 bytes, and max_response_size is 100000."),
    ],
)
def test_a_failure_has_its_status(server, do, status, message):
    reply = server.predict("probe", do=do)
    assert reply.status == status
    assert reply.json() == {"code": status, "type": "InternalServerException", "message": message}


def test_bad_requests_are_told_why(server):
    assert "max_request_size" in server.predict("probe", b"x" * 300_001).json()["message"]
    cut = server.predict("probe", MULTIPART[0][:-20], headers={"Content-Type": MULTIPART[1]})
    assert (cut.status, "malformed" in cut.json()["message"]) == (400, True)
    assert server.predict("%ff%00").json()["type"] == "ModelNotFoundException"
    assert server.predict("probe/9").json()["type"] == "ModelVersionNotFoundException"
    assert server.flow("w").json()["type"] == "WorkflowNotFoundException"


def test_a_handler_sets_its_own_status_and_headers(server):
    for status in (201, 422):
        reply = server.predict("probe", do=str(status))
        assert (reply.status, reply.headers["X-Note"], reply.json()["explain"]) == (status, "noted", "False")


@pytest.mark.parametrize(("rerun", "statuses"), [("always", [200, 503, 200]), ("vetting", [503] * 3)])
def test_a_bad_request_fails_alone_where_the_model_may_run_twice(server, rerun, statuses):
    config = {"batchSize": 3, "maxBatchDelay": 60_000, "hotserve_rerun": rerun}
    register(server, rerun, config=config)
    replies = together(*(lambda do=do: server.predict(rerun, do=do) for do in ("str", "raise", "str")))
    assert [reply.status for reply in replies] == statuses


def test_a_dead_or_hung_worker_is_replaced(server):
    register(server, "frail", query="&response_timeout=1")
    for do, status in (("die", 507), ("hang", 500)):
        reply = server.predict("frail", do=do)
        assert (reply.status, reply.json()["message"]) == (status, "Worker died.")
        assert server.send("inference", "GET", "/ping").status == 200  # or a probe would restart the server
        assert server.predict("frail", do="str").body.decode() == "héllo"


def test_requests_that_waited_for_a_dying_worker_go_to_the_next(server):
    register(server, "queued", query="&initial_workers=1")

    def described():
        return server.must("GET", "/models/queued")[0]

    with ThreadPoolExecutor(4) as pool:
        calls = []
        for do in ("hang", "str", "die", "str"):
            calls.append(pool.submit(server.predict, "queued", do=do))
            wait_until(lambda: described()["jobQueueStatus"]["pendingRequests"] == len(calls))
        psutil.Process(described()["workers"][0]["pid"]).kill()
        assert [call.result().status for call in calls] == [507, 200, 507, 200]
    assert described()["workers"][0]["status"] == "READY"
    assert len(re.findall("model 'queued'.* lost a worker", server.log)) == 2  # "die" ran once


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_uploads_to_a_base_handler_arrive_as_one_batch(server, tmp_path):
    pytest.importorskip("captum")
    server.must("POST", f"/models?url={adder_archive(server.store).name}&batch_size=8&max_batch_delay=50")

    def upload(number):
        (path := tmp_path / f"{number}.txt").write_text(str(number))
        url = f"http://127.0.0.1:{server.port}/predictions/adder"
        return subprocess.check_output(
            ["curl", "-s", "--noproxy", "*", "-w", "\n%{content_type}", url, "-T", path]
        )

    # The first request starts the worker, and the others wait with it.
    outputs = together(*(lambda number=number: upload(number).split(b"\n") for number in range(5)))
    assert [json.loads(body) for body, _ in outputs] == [
        {"sum": 100 + n, "unit": "m", "batch": 5} for n in range(5)
    ]
    assert {content_type for _, content_type in outputs} == {b"application/json"}


def test_streams(server):
    pytest.importorskip("captum")
    register(server, "streamer", "streamer:respond")
    reply = server.predict("streamer")
    assert (reply.body, reply.headers["ts_stream_next"]) == (b"0;1;2;end", "true")
    with pytest.raises(http.client.IncompleteRead) as cut:
        server.predict("streamer", do="raise")
    assert cut.value.partial == b"0;1;2;"
    replies = server.call("StreamPredictions", model_name="streamer")
    assert [each.prediction for each in replies] == [b"0;", b"1;", b"2;", b"end"]


def test_continuous_batching(server):
    register(server, "countdown", "countdown", config={"continuousBatching": True, "batchSize": 2})
    replies = together(*(lambda n=n: server.predict("countdown", str(n)) for n in (3, 1, 2)))
    assert [reply.body for reply in replies] == [b"3;2;1;", b"1;", b"2;1;"]


def test_a_sequence_keeps_its_worker_and_frees_it_when_the_handler_ends_it(server):
    config = {"sequenceBatching": True, "minWorkers": 2, "sequenceMaxIdleMSec": 600_000}
    register(server, "summer", "summer", config=config)
    for _ in range(3):  # more than there are slots
        key = {"ts_request_sequence_id": server.predict("summer", "1").headers["ts_request_sequence_id"]}
        assert [server.predict("summer", number, headers=key).json() for number in "230"] == [3, 6, 6]
    calls = [{"model_name": "summer", "input": {"body": number}} for number in (b"4", b"x", b"5", b"0")]
    replies = server.call("StreamPredictions2", *calls)
    assert [(each.prediction, each.status.code) for each in replies] == [
        (b"4", 0),
        (b"", 14),
        (b"9", 0),
        (b"9", 0),
    ]


def register_with_envelope(server, envelope):
    model = {"modelName": envelope, "modelVersion": "1", "handler": "doubler.py", "envelope": envelope}
    with zipfile.ZipFile(server.store / f"{envelope}.mar", "w") as mar:
        mar.write(HANDLERS / "doubler.py", "doubler.py")
        mar.writestr("MAR-INF/MANIFEST.json", json.dumps({"runtime": "python", "model": model}))
    server.must("POST", f"/models?url={envelope}.mar")


@pytest.mark.parametrize("envelope", ["json", "kserve"])
def test_envelopes(server, envelope):
    register_with_envelope(server, envelope)
    body, headers = json.dumps({"instances": [[1, 2], [3]]}), {"Content-Type": "application/json"}
    reply = server.send("inference", "POST", f"/v1/models/{envelope}:predict", body, headers)
    assert reply.json() == {"predictions": [[2, 4], [6]]}


def test_kserve_v2_over_grpc(server):
    register_with_envelope(server, "kservev2")
    call = service_pb2.ModelInferRequest(model_name="kservev2", id="7")
    call.inputs.add(name="x", datatype="INT32", shape=[2]).contents.int_contents.extend([1, 2])
    with grpc.insecure_channel(f"127.0.0.1:{server.ports['grpc_inference']}") as channel:
        infer = channel.unary_unary("/org.pytorch.serve.grpc.openinference.GRPCInferenceService/ModelInfer")
        reply = service_pb2.ModelInferResponse.FromString(infer(call.SerializeToString()))
    assert (reply.id, list(reply.outputs[0].contents.int64_contents)) == ("7", [2, 4])


def test_grpc(server):
    (reply,) = server.call("Predictions", model_name="probe", input={"a": b"[1]"})
    assert json.loads(reply.prediction)["data"] == {"a": ["bytearray", "bytearray(b'[1]')"]}
    assert json.loads(server.call("Ping")[0].health) == {"status": "Healthy"}
    with pytest.raises(grpc.RpcError) as failed:
        server.call("Predictions", model_name="probe", input={"do": b"raise"})
    assert failed.value.code() == grpc.StatusCode.UNAVAILABLE


def test_metrics(server):
    register(server, "counting", query="&initial_workers=2")
    for _ in range(3):
        server.predict("counting", do="count")
    page = server.send("metrics", "GET", "/metrics").body.decode().splitlines()
    values = {line.partition("{")[0]: float(line.split()[-1]) for line in page if '"counting"' in line}
    assert (values["ts_inference_requests_total"], values["Counted"]) == (3, 6)
    assert values["PredictionTime"] > 0
    chosen = server.send("metrics", "GET", "/metrics?name[]=Requests2XX").body.decode().splitlines()
    assert [line.partition("{")[0] for line in chosen if line[0] != "#"] == ["Requests2XX"]
