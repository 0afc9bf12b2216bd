"""The same management calls on both servers. Each differing byte is explained in docs/from-torchserve.md."""

import json

import grpc
import pytest

from tests.compat.torchserve.test_predictions import assert_same, on_both
from tests.support.torchserve import OPEN, TorchServer, archive
from tests.torchserve.test_operating import origin

_VARYING = ("id", "startTime", "memoryUsage", "pid")


def steady(descriptions):
    for worker in (worker for each in descriptions for worker in each["workers"]):
        worker.update(dict.fromkeys(worker.keys() & _VARYING))
    return descriptions


def compare(pair, *calls):
    for call in calls:
        ours, theirs = on_both(pair, lambda server, call=call: server.manage(*call.split()))
        if call.startswith("GET /models/") and theirs.status == 200:
            for own, real in zip(steady(ours.json()), steady(theirs.json()), strict=True):
                assert own == real, call
        else:
            assert (ours.status, ours.body) == (theirs.status, theirs.body), call


def test_a_model_s_life(pair):
    compare(
        pair,
        "POST /models?url=m1.mar&batch_size=4&max_batch_delay=5&response_timeout=6&startup_timeout=70",
        "POST /models?url=m1.mar",
        "POST /models?url=m2.mar&initial_workers=1&batch_size=many",
        *("GET /models/m", "GET /models/m/2", "GET /models/m/9", "GET /models/none", "GET /models/probe"),
        *("GET /v1/models/m", "GET /v1/models/probe", "GET /v1/models/none"),
        *("GET /models", "GET /models?limit=1", "GET /models?limit=1&next_page_token=1"),
        *("PUT /models/m/2?min_worker=2&max_worker=1", "PUT /models/none", "PUT /models/m/9"),
        *("PUT /models/m/2?min_worker=1&max_worker=3&synchronous=true", "PUT /models/m/2"),
        *("PUT /models/m?min_worker=0&synchronous=true", "GET /models/m/all"),
        *("PUT /models/m/9/set-default", "PUT /models/none/1/set-default", "DELETE /models/m/1"),
        *("PUT /models/m/2/set-default", "GET /models/m", "GET /models/m?customized=true"),
        *("DELETE /models/m/9", "DELETE /models/m/1", "DELETE /models/m", "DELETE /models/m"),
        *("PATCH /models", "POST /models/probe", "GET /nowhere"),
    )


@pytest.mark.parametrize(
    "query",
    [
        *("", "url=none.mar", "url=../store/m1.mar", "url=http://127.0.0.1:1/m1.mar"),
        *("url=tarred.tar.gz", "url=folder", "url=bare.mar", "url=bare.mar&model_name=bare&handler=probe.py"),
        "url=m1.mar&model_name=later&initial_workers=1&synchronous=false",
    ],
)
def test_registering(pair, query):
    compare(pair, f"POST /models?{query}")


def test_registering_with_a_json_body(pair):
    body = json.dumps({"url": "m1.mar", "model_name": "json", "batch_size": 3})
    assert_same(
        pair, lambda server: server.manage("POST", "/models", body, {"Content-Type": "application/json"})
    )


def test_what_wins_between_the_call_and_the_archive(pair):
    compare(pair, "POST /models?url=tuned.mar&batch_size=3&response_timeout=4", "GET /models/tuned")
    compare(pair, "POST /models?url=tuned.mar&model_name=two&initial_workers=2", "GET /models/two")


def test_failures_whose_wording_differs(pair):
    def outcomes(query):
        replies = on_both(pair, lambda server: server.manage("POST", f"/models?{query}"))
        return [reply.status for reply in replies], [reply.json()["message"] for reply in replies]

    assert outcomes("url=junk.mar")[0] == [400, 400]
    assert outcomes("url=cut.mar")[0] == [400, 500]
    statuses, (ours, theirs) = outcomes("url=broken.mar&initial_workers=1")
    assert statuses == [500, 500]
    assert ours.startswith(f"{theirs}: ModuleNotFoundError")
    pair[1].manage("DELETE", "/models/broken")


def test_a_download(pair, tmp_path):
    archive(tmp_path / "allowed", "fetched")
    with origin(tmp_path) as (url, _):
        register = f"POST /models?url={url}/allowed/fetched.mar"
        compare(pair, register, f"{register}&model_name=again")
        assert all((server.store / "fetched.mar").exists() for server in pair)
        compare(pair, "DELETE /models/fetched")
        assert not any((server.store / "fetched.mar").exists() for server in pair)


def test_grpc(pair):
    def outcome(server, method, fields):
        try:
            text = server.call(method, **fields)[0].msg
        except grpc.RpcError as error:
            return error.code(), error.details().partition("\n")[0]
        return steady(json.loads(text)) if method == "DescribeModel" else text

    for method, fields in [
        (
            "RegisterModel",
            {
                "url": "m1.mar",
                "model_name": "g",
                "batch_size": 2,
                "max_batch_delay": 3,
                "response_timeout": 9,
                "startup_timeout": 90,
            },
        ),
        ("ScaleWorker", {"model_name": "g", "min_worker": 1, "max_worker": 1, "synchronous": True}),
        ("DescribeModel", {"model_name": "g"}),
        ("DescribeModel", {"model_name": "none"}),
        ("ListModels", {"limit": 2}),
        ("SetDefault", {"model_name": "g", "model_version": "1"}),
        ("UnregisterModel", {"model_name": "g"}),
        ("UnregisterModel", {"model_name": "g"}),
    ]:
        assert outcome(pair[0], method, fields) == outcome(pair[1], method, fields), method


def test_twenty_rounds_under_load_lose_nothing(tmp_path):
    for number in range(21):
        archive(tmp_path / "store", "m", version=str(number), file=f"{number}.mar")
    flags = ("--ncs", "--models", "0.mar", "--gateways", 2, *OPEN)
    with (
        TorchServer(tmp_path, *flags, default_workers_per_model=1) as server,
        server.under_load("m", 8) as seen,
    ):
        for number in range(1, 21):
            server.must("POST", f"/models?url={number}.mar")
            server.must("PUT", f"/models/m/{number}/set-default")
            server.must("DELETE", f"/models/m/{number - 1}")
            assert server.predict("m", do="version").json() == number
    print(seen.total(), "requests")
    assert {status for status, _ in seen} == {200}
    assert len(seen) >= 20
