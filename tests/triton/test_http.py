"""The v2 protocol over HTTP."""

import gzip
import json
import socket
import zlib

import numpy as np
import pytest
import tritonclient.http as stock

from tests.support.server import wait_until
from tests.support.v2 import HEADER_SIZE, Call, given, infer, infer_binary, send, strings, wanted
from tests.support.wire_models import ECHOED
from tests.triton.wire_server import BODY_LIMIT
from tests.triton.wire_server import server as server

A, B = given("a", "INT32", [[1, 2, 3, 4]]), given("b", "INT32", [10, 20, 30, 40], [1, 4])
ADDSUB = json.dumps({"inputs": [A, B]}).encode()


def addsub(body: bytes, headers=None) -> Call:
    return Call("/v2/models/addsub/infer", body, headers)


def ask(text: str = "", **fields) -> Call:
    return infer("info", given("ask", "BYTES", [[text]]), **fields)


@pytest.fixture
def client(server):
    with stock.InferenceServerClient(server.http_url) as client:
        yield client


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("addsub", "1")
    assert not client.is_model_ready("addsub", "3") and not client.is_model_ready("nobody")
    assert client.get_server_metadata()["name"] == "triton"
    assert client.get_model_metadata("scores") == {
        "name": "scores",
        "versions": ["1"],
        "platform": "python",
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, -1]}],
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, -1]}],
    }
    assert client.get_model_metadata("addsub")["versions"] == ["1", "2"]
    assert (
        client.get_model_config("total")["sequence_batching"]["max_sequence_idle_microseconds"] == 60_000_000
    )
    assert {"name": "addsub", "version": "2", "state": "READY"} in client.get_model_repository_index()


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("kind", ECHOED)
def test_every_datatype_comes_back(client, kind, binary):
    dtype = stock.triton_to_np_dtype(kind)
    values = np.array(["你好", "", "[NaN]"] if kind == "BYTES" else [0, 1, 100], dtype)
    tensor = stock.InferInput(kind, [3], kind).set_data_from_numpy(values, binary)
    outputs = [stock.InferRequestedOutput(f"{kind}_", binary)]
    if kind == "FP16" and not binary:
        with pytest.raises(stock.InferenceServerException, match=r"400.*JSON cannot carry"):
            client.infer("echo", [tensor], outputs=outputs)
        return
    result = client.infer("echo", [tensor], outputs=outputs).as_numpy(f"{kind}_")
    expected = [text.encode() for text in values] if kind == "BYTES" and binary else values.tolist()
    assert (result.dtype, result.tolist()) == (dtype, expected)


def test_bfloat16_from_a_model_with_a_chinese_name(server):
    name, raw = "%E5%8D%8A%20%E7%B2%BE%E5%BA%A6", b"\x80\x3f\x00\xc0"
    reply = send(
        server.port, infer_binary(name, "x", "BF16", [2], raw, parameters={"binary_data_output": True})
    )
    assert (reply.json["model_name"], reply.json["outputs"][0]["datatype"], reply.tail) == (
        "半 精度",
        "BF16",
        raw,
    )


def test_a_reply_names_its_version(server):
    latest, first = (
        send(server.port, infer(name, A, B, id="编号")) for name in ("addsub", "addsub/versions/1")
    )
    assert (latest.json["model_version"], latest.data("sum")) == ("2", [111, 122, 133, 144])
    assert (first.json["model_version"], first.data("sum")) == ("1", [11, 22, 33, 44])
    assert first.json["id"] == "编号"
    assert first.headers["x-model-version"] in server.log


def test_numbers_that_json_lacks(server):
    reply = send(server.port, infer("echo", given("FP32", "FP32", [np.nan, -np.inf, 0.1])))
    assert b"[NaN,-Infinity,0.10000000149011612]" in reply.body


def test_a_body_as_windows_saves_it(server):
    text = json.dumps({"inputs": [A, B]}, indent=2).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        assert send(server.port, addsub(text.encode(encoding))).data("difference") == [-9, -18, -27, -36]


def test_large_tensors(server):
    values = np.arange(400_000, dtype="float32")
    assert (
        send(server.port, infer("scores", given("x", "FP32", values.reshape(4, -1).tolist()))).data("y")
        == values.tolist()
    )
    raw = strings(*(b"%d" % number for number in range(200_000)))
    binary = {"binary_data_output": True}
    assert (
        send(server.port, infer_binary("echo", "BYTES", "BYTES", [200_000], raw, parameters=binary)).tail
        == raw
    )


def test_a_raw_body(server):
    raw = np.array([1, 2, 3], "float32").tobytes()
    reply = send(server.port, Call("/v2/models/scores/infer", raw, {HEADER_SIZE: "0"}))
    assert (reply.json["outputs"][0]["shape"], reply.tail) == ([1, 3], raw)


def test_classification(server):
    scores = given("x", "FP32", [[0.1, 0.7, 0.2, 0.9], [4, np.nan, 4, -1]])
    reply = send(server.port, infer("scores", scores, outputs=[wanted("y", classification=2)]))
    assert reply.json["outputs"][0]["shape"] == [2, 2]
    assert reply.data("y") == ["0.900000:3", "0.700000:1:狗", "4.000000:0:cat", "4.000000:2:sea lion"]


def test_the_model_sees_parameters_and_forwarded_headers(server):
    call = ask(
        id="7", parameters={"a": 1.5, "b": "二", "priority": 1}, headers={"X-Tenant": "acme", "Other": "no"}
    )
    seen = json.loads(send(server.port, call).data("seen")[0])
    assert seen == {"id": "7", "parameters": {"a": 1.5, "b": "二", "X-Tenant": "acme"}}


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_compression(server, encoding, compress):
    headers = {"Content-Encoding": encoding, "Accept-Encoding": f"gzip;q=0.1, deflate;q=0.1, {encoding}"}
    for padding in (0, 2 << 20):
        reply = send(server.port, addsub(compress(ADDSUB + b" " * padding), headers))
        assert (reply.headers["content-encoding"], reply.data("sum")[0]) == (encoding, 111)
    assert (
        "over the limit"
        in send(server.port, addsub(compress(b" " * (BODY_LIMIT + 1)), headers)).json["error"]
    )
    assert f"not valid {encoding}" in send(server.port, addsub(compress(ADDSUB)[:-9], headers)).json["error"]


def test_generate(server):
    reply = send(
        server.port, Call("/v2/models/echo/generate", {"BYTES": "你好", "INT8": [1, 2], "tone": "dry"})
    )
    assert reply.json == {"model_name": "echo", "model_version": "1", "BYTES_": "你好", "INT8_": [1, 2]}


def test_generate_stream(server):
    reply = send(server.port, Call("/v2/models/repeat/generate_stream", {"values": [1, -2, 3]}))
    assert reply.headers["content-type"] == "text/event-stream; charset=utf-8"
    assert [event.get("value") or event["error"] for event in reply.events] == [1, "-2 is negative", 3]
    assert send(server.port, Call("/v2/models/repeat/generate_stream", {"values": [-1]})).status == 400


def test_a_client_that_leaves_cancels_its_stream(server, tmp_path):
    body = json.dumps({"size": 2, "file": str(tmp_path / "cancelled")}).encode()
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        head = b"POST /v2/models/endless/generate_stream HTTP/1.1\r\ncontent-length: %d\r\n\r\n" % len(body)
        connection.sendall(head + body)
        assert connection.recv(12) == b"HTTP/1.1 200"
    wait_until((tmp_path / "cancelled").exists)


REFUSALS = {
    "unknown model": (infer("nobody", A), 404, "Request for unknown model: 'nobody'"),
    "unknown version": (infer("addsub/versions/3", A, B), 404, "Request for unknown model"),
    "name that is not UTF-8": (Call("/v2/models/%ff%00"), 404, "Request for unknown model"),
    "unknown route": (Call("/v2/models"), 404, "Not Found"),
    "wrong method": (Call("/v2/models/addsub/infer"), 405, "Method Not Allowed"),
    "malformed JSON": (addsub(b"{"), 400, "failed to parse"),
    "no UTF-8": (addsub(b'{"id": "\xff"}'), 400, "failed to parse"),
    "deep JSON": (addsub(b'{"x":' + b"[" * 100_000), 400, "failed to parse"),
    "no inputs": (addsub(b"{}"), 400, "inputs"),
    "no data": (
        infer("addsub", {"name": "a", "datatype": "INT32", "shape": [1, 4]}),
        400,
        "'a' needs exactly one",
    ),
    "data that is no list": (
        infer("echo", given("FP32", "FP32", {"a": [1.5] * 999}, [999])),
        400,
        "list of FP32",
    ),
    "short data": (
        infer("addsub", A, given("b", "INT32", [1], [1, 4])),
        400,
        "takes 4 elements, but holds 1",
    ),
    "quoted numbers": (infer("echo", given("FP32", "FP32", ["1"])), 400, "list of FP32"),
    "null": (infer("echo", given("FP32", "FP32", [None] * 999)), 400, "list of FP32"),
    "negative unsigned": (infer("echo", given("UINT64", "UINT64", [-1])), 400, "list of UINT64"),
    "lone surrogate": (infer("echo", given("BYTES", "BYTES", ["\ud800"])), 400, "error"),
    "ragged strings": (infer("echo", given("BYTES", "BYTES", [["a"], "b"], [2])), 400, "list of BYTES"),
    "vast shape": (infer("echo", given("FP32", "FP32", [], [0, 2**70])), 400, "shape"),
    "vast strings": (infer_binary("echo", "BYTES", "BYTES", [2**40], b""), 400, "holds over"),
    "unknown datatype": (infer("echo", given("FP32", "FP33", [1])), 400, "'FP33'"),
    "too few bytes": (infer_binary("echo", "FP32", "FP32", [2], bytes(4)), 400, "takes 8 bytes, but holds 4"),
    "negative size": (infer_binary("echo", "FP32", "FP32", [1], bytes(4), -4), 400, "binary_data_size"),
    "string cut short": (
        infer_binary("echo", "BYTES", "BYTES", [1], b"\xff\xff\xff\xff"),
        400,
        "exactly 1 strings",
    ),
    "bad header size": (addsub(ADDSUB, {HEADER_SIZE: "-1"}), 400, HEADER_SIZE),
    "bytes as JSON": (infer_binary("echo", "BYTES", "BYTES", [1], strings(b"\xff")), 400, "not UTF-8"),
    "classes of strings": (ask(outputs=[wanted("seen", classification=1)]), 400, "does not hold numbers"),
    "reserved parameter": (ask(parameters={"triton_x": 1}), 400, "reserved"),
    "vast parameter": (ask(parameters={"n": 2**70}), 400, "64 bits"),
    "priority in words": (ask(parameters={"priority": "high"}), 400, "'priority' must be an integer"),
    "unknown encoding": (addsub(ADDSUB, {"Content-Encoding": "br"}), 501, "gzip, deflate or identity"),
    "decoupled model": (infer("repeat", given("values", "INT32", [1])), 501, "decoupled"),
    "two replies": (Call("/v2/models/repeat/generate", {"values": [1, 2]}), 400, "exactly 1 response"),
    "generate from a list": (Call("/v2/models/echo/generate", []), 400, "failed to parse"),
    "generate with too few": (Call("/v2/models/addsub/generate", {"a": [1], "b": 1}), 400, "'a' has shape"),
    "exception": (ask("raise"), 500, "the model broke"),
    "model's own status": (ask("UNAVAILABLE"), 503, "the model refused"),
    "load in mode none": (Call("/v2/repository/models/echo/load", b""), 503, "not allowed"),
    "shared memory": (
        Call("/v2/systemsharedmemory/region/r/register", {"key": "/k", "byte_size": 1}),
        400,
        "--allow-client-shm",
    ),
    "log file": (Call("/v2/logging", {"log_file": "/tmp/x"}), 501, "'log_file' cannot be changed"),
    "tracing": (Call("/v2/trace/setting", {"trace_level": ["TIMESTAMPS"]}), 501, "tracing is not supported"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_refusals(server, name):
    call, status, words = REFUSALS[name]
    reply = send(server.port, call)
    assert (reply.status, list(reply.json)) == (status, ["error"])
    assert words in reply.body.decode()


def test_a_flood_of_keys_is_refused_unread_but_colons_in_strings_are_not(server):
    keys = {f"key {number}": 0 for number in range(100_000)}
    for call in (ask(parameters=keys), Call("/v2/models/info/generate", json.dumps(keys).encode("utf-16"))):
        reply = send(server.port, call)
        assert (reply.status, reply.json["error"]) == (400, "the request's JSON holds over 65536 keys")
    text = json.dumps(keys)
    assert send(server.port, infer("echo", given("BYTES", "BYTES", [text]))).data("BYTES_") == [text]
