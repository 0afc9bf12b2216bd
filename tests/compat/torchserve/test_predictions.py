"""The same predictions on both servers. Each differing byte is explained in docs/from-torchserve.md."""

import http.client
import io
import json
import re
from concurrent.futures import ThreadPoolExecutor, as_completed

import grpc
import numpy as np
import pytest
import torch
import urllib3
from PIL import Image

from tests.support.torchserve import archive

JSON, FORM = "application/json", "application/x-www-form-urlencoded"
SHOWN = ("content-type", "x-note", "pragma", "cache-control", "expires")


def multipart(*parts):
    """Each is a name, a file name or None, a type and a value."""
    fields = [urllib3.fields.RequestField(name, value, file) for name, file, _, value in parts]
    for field, (_, _, content_type, _) in zip(fields, parts, strict=True):
        field.make_multipart(content_type=content_type)
    return urllib3.encode_multipart_formdata(fields, "boundary")


def on_both(pair, act):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(act, pair))


def assert_same(pair, act):
    ours, theirs = ((r.status, r.body, [r.headers[name] for name in SHOWN]) for r in map(act, pair))
    assert ours == theirs
    return ours[1]


def register(pair, url):
    on_both(pair, lambda server: server.must("POST", f"/models?initial_workers=1&url={url}"))


BODIES = {
    "json": (b'{"a": [1, 2.5, "\\u00e9"]}', JSON),
    "json with a charset": (b"[1]", f"{JSON}; charset=utf-8"),
    "broken json": (b'{"a"', JSON),
    "text": ("héllo".encode(), "text/plain"),
    "csv": (b"1,2", "text/csv; charset=utf-8"),
    "text that is not UTF-8": (b"\xff", "text/plain"),
    "octets": (bytes(range(256)), "application/octet-stream"),
    "upload": (b"abc", None),
    "ld+json": (b"[1]", "application/ld+json"),
    "capitals": (b"[1]", "Application/JSON"),
    "nothing": (None, None),
    "field": multipart(("a", None, None, "1"), ("b", None, JSON, "[1]")),
    "repeated field": multipart(("a", None, None, "1"), ("a", None, None, "2")),
    "files": multipart(
        ("j", "j", JSON, "[1]"), ("t", "t", "text/plain", "é"), ("o", "o", "image/png", b"\xff")
    ),
    "file without a type": multipart(("data", "x.json", None, "[1]")),
    "urlencoded": (b"a=1+2&b=%C3%A9&c=", FORM),
    "json sent as a form": (b'{"a":1}', FORM),
}


@pytest.mark.parametrize("name", BODIES)
def test_inputs(pair, name):
    body, content_type = BODIES[name]
    headers = {"Content-Type": content_type} if content_type else {}
    assert b'"data"' in assert_same(pair, lambda server: server.predict("probe", body, headers=headers))


@pytest.mark.parametrize(
    "route",
    [
        *(f"{method} /predictions/probe" for method in ("GET", "PUT", "DELETE")),
        *("POST /predictions/probe/1.0", "POST /predictions/probe/1.0/a/b?c=1", "POST /explanations/probe"),
        *("POST /invocations?model_name=probe&a=1", "POST /invocations", "POST /models/probe/invoke?a=1"),
        *("POST /probe/predict?a=1", "POST /probe/1.0/predict"),
        *("POST /v1/models/probe:predict", "POST /v1/models/probe:explain"),
        *("POST /v2/models/probe/infer", "POST /v2/models/probe/explain", "GET /v2"),
        *("GET /ping", "POST /predictions/none", "POST /predictions/probe/9", "POST /predictions"),
        *("GET /nowhere", "GET /"),
    ],
)
def test_routes(pair, route):
    assert_same(pair, lambda server: server.send("inference", *route.split(), b"x"))


@pytest.mark.parametrize(
    "do",
    [
        *("bytes", "str", "dict", "list", "number", "none", "numpy", "context", "201", "422"),
        *("raise", "memory", "cuda", "teapot", "413", "usual", "short", "no list"),
    ],
)
def test_outputs_and_errors(pair, do):
    assert_same(pair, lambda server: server.predict("probe", do=do))


def test_headers(pair):
    headers = {"Host": "h", "x-MiXed": "Value", "Content-Type": "text/plain"}
    ours, theirs = (server.predict("probe", b"x", "headers", headers).json() for server in pair)
    assert ours == theirs


def test_descriptions(pair):
    for role, route in [
        *(
            (role, route)
            for role in ("inference", "management")
            for route in ("OPTIONS /", "GET /api-description")
        ),
        ("inference", "OPTIONS /predictions/probe"),
    ]:
        assert [server.send(role, *route.split()).json()["openapi"] for server in pair] == ["3.0.1"] * 2


def test_sizes(pair):
    assert [server.predict("probe", b"x" * 300_001).status for server in pair] == [413, 413]
    register(pair, "probe.mar&model_name=huge")
    assert [server.predict("huge", do="huge").status for server in pair] == [500, 500]


@pytest.mark.parametrize("do", ["die", "hang"])
def test_a_lost_worker(pair, do):
    register(pair, f"m1.mar&model_name={do}&response_timeout=2")
    ours, theirs = on_both(pair, lambda server: server.predict(do, do=do).json())
    assert ours == theirs | {"code": 507 if do == "die" else 500}
    # TorchServe says 507 only if it has learnt of the signal by the time it answers.
    assert theirs["code"] in (ours["code"], 500)


def test_no_worker_and_a_full_queue(pair):
    for server in pair:
        archive(server.store, "narrow", config={"jobQueueSize": 1, "responseTimeout": 2})
    register(pair, "narrow.mar")

    def crowd(server):
        with ThreadPoolExecutor(3) as pool:
            calls = [pool.submit(server.predict, "narrow", do="hang") for _ in range(3)]
            first = next(as_completed(calls)).result()
        server.must("PUT", "/models/narrow?min_worker=0&synchronous=true")
        return [(reply.status, reply.json()["type"]) for reply in (first, server.predict("narrow"))]

    assert on_both(pair, crowd) == [[(503, "ServiceUnavailableException")] * 2] * 2


def test_streams_and_tensors(pair):
    register(pair, "streamer.mar")
    assert assert_same(pair, lambda server: server.predict("streamer")) == b"0;1;2;end"
    assert_same(pair, lambda server: server.predict("streamer", do="nested tensor"))
    for server in pair:
        assert torch.load(io.BytesIO(server.predict("streamer", do="tensor").body)).tolist() == [0, 1, 2]
        replies = server.call("StreamPredictions", model_name="streamer")
        assert [each.prediction for each in replies] == [b"0;", b"1;", b"2;", b"end"]
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            server.predict("streamer", do="raise")


def test_a_sequence(pair):
    register(pair, "summer.mar")
    for server in pair:
        key = {"ts_request_sequence_id": server.predict("summer", "1").headers["ts_request_sequence_id"]}
        assert [server.predict("summer", number, headers=key).json() for number in "230"] == [3, 6, 6]


def test_a_batch_for_a_base_handler(pair):
    register(pair, "adder.mar&batch_size=3&max_batch_delay=20000")
    for server in pair:
        with ThreadPoolExecutor(3) as pool:
            replies = list(pool.map(server.predict, ["adder"] * 3, "123"))
        assert [each.json() for each in replies] == [
            {"sum": 100 + n, "unit": "m", "batch": 3} for n in (1, 2, 3)
        ]
        assert {each.headers["content-type"] for each in replies} == {JSON}


def test_the_built_in_image_classifier(pair, tmp_path):
    torch.manual_seed(0)
    layers = (torch.nn.Conv2d(3, 8, 7, 4), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten())
    torch.jit.script(torch.nn.Sequential(*layers, torch.nn.Linear(32, 10))).save(
        model := str(tmp_path / "net.pt")
    )
    (names := tmp_path / "index_to_name.json").write_text(json.dumps({n: f"class {n}" for n in range(10)}))
    for server in pair:
        archive(server.store, "net", "image_classifier", serialized_file=model, extra_files=str(names))
    register(pair, "net.mar")
    answers = set()
    for seed in range(3):
        pixels = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
        Image.fromarray(pixels).resize((320, 240)).save(picture := io.BytesIO(), "JPEG")
        answer = assert_same(pair, lambda server, picture=picture: server.predict("net", picture.getvalue()))
        assert [name[:5] for name in json.loads(answer)] == ["class"] * 5
        answers.add(answer)
    assert len(answers) == 3


@pytest.mark.parametrize(
    "fields",
    [
        {"model_name": "probe", "input": {"a": b"[1]", "body": b"\xff"}},
        {"model_name": "probe", "model_version": "1.0", "input": {"do": b"dict"}},
        {"model_name": "probe", "input": {"do": b"raise"}},
        {"model_name": "probe", "input": {"do": b"teapot"}},
        {"model_name": "probe", "model_version": "9"},
        {"model_name": "none"},
    ],
)
def test_grpc(pair, fields):
    def outcome(server):
        try:
            return server.call("Predictions", **fields)
        except grpc.RpcError as error:
            return error.code(), error.details().partition("\n")[0]

    assert outcome(pair[0]) == outcome(pair[1])
    assert pair[0].call("Ping") == pair[1].call("Ping")


def test_metrics(pair):
    def series(server):
        server.predict("probe")
        server.predict("none")
        page = server.send("metrics", "GET", "/metrics").body.decode()
        found = re.findall(r"^(\w+)\{(.*)\}", page, re.MULTILINE)
        return {(name, frozenset(re.findall(r'(\w+)="', labels))) for name, labels in found}

    ours, theirs = map(series, pair)
    assert len(theirs) > 5
    assert theirs <= ours
