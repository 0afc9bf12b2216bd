"""The same workflows on both servers. Each differing byte is explained in docs/from-torchserve.md."""

import shutil

import pytest

from tests.compat.torchserve.test_management import compare
from tests.compat.torchserve.test_predictions import BODIES, assert_same, on_both
from tests.support.torchserve import archive, workflow_archive
from tests.torchserve.test_operating import origin

MODELS = {"batch-size": 2, "max-batch-delay": 5, "timeout-ms": 60_000, "m": {"url": "m1.mar"}}


def offer(pair, name, dag, models=MODELS):
    shutil.copy(workflow_archive(pair[0].store, name, dag, models), pair[1].store)
    return f"POST /workflows?url={name}.war"


@pytest.fixture(scope="module")
def diamond(pair):
    compare(pair, offer(pair, "diamond", {"show": ["m", "also"], "m": ["also"]}))
    yield
    compare(pair, "DELETE /workflows/diamond", "DELETE /workflows/diamond")


@pytest.mark.parametrize("kind", BODIES)
def test_what_steps_get(pair, diamond, kind):
    body, content_type = BODIES[kind]
    headers = {"X-Note": "noted"} | ({"Content-Type": content_type} if content_type else {})
    assert b"noted" in assert_same(pair, lambda server: server.flow("diamond?dropped=1", body, headers))


def test_management(pair, diamond):
    compare(
        pair,
        *("GET /workflows", "GET /workflows?limit=1", "GET /workflows/diamond", "GET /workflows/none"),
        *("GET /models/diamond__m", "GET /models/diamond__show", "PUT /workflows", "PUT /workflows/diamond"),
        *("POST /workflows", "POST /workflows?url=none.war", "POST /workflows?url=diamond.war"),
        "POST /workflows?url=http://127.0.0.1:1/diamond.war",
        offer(pair, "lacking", {"m": []}, {"m": {"url": "none.mar"}}),
    )
    assert_same(pair, lambda server: server.flow("none"))
    assert_same(pair, lambda server: server.flow(""))


def test_several_leaves(pair):
    compare(pair, f"{offer(pair, 'fork', {'passed': ['show', 'also']})}&workflow_name=renamed")
    ours, theirs = on_both(pair, lambda server: server.flow("renamed", "é".encode(), {"X-Note": "noted"}))
    assert sorted(ours.body.replace(b",", b"").split(b"\n")) == sorted(
        theirs.body.replace(b",", b"").split(b"\n")
    )
    assert ours.json() == theirs.json()
    compare(pair, "DELETE /workflows/renamed")


def test_failures_whose_wording_differs(pair, diamond):
    def outcomes(act):
        return [(reply.status, reply.json()["type"]) for reply in on_both(pair, act)]

    cycle = offer(pair, "cycle", {"first": ["m"], "m": ["show"], "show": ["m"]}).split()
    assert outcomes(lambda server: server.manage(*cycle)) == [(400, "InvalidDAGException")] * 2
    failed = outcomes(lambda server: server.flow("diamond", headers={"X-Do": "raise"}))
    assert failed == [(500, "InternalServerException")] * 2
    roots = offer(pair, "roots", {"first": ["show"], "passed": ["show"]}).split()
    assert [reply.status for reply in on_both(pair, lambda server: server.manage(*roots))] == [200, 400]
    pair[0].must("DELETE", "/workflows/roots")


def test_downloads(pair, tmp_path):
    def downloaded():
        return [sorted(path.name for path in server.store.glob("far.*")) for server in pair]

    archive(tmp_path / "allowed", "far")
    with origin(tmp_path) as (url, _):
        workflow_archive(tmp_path / "allowed", "far", {"m": []}, {"m": {"url": f"{url}/allowed/far.mar"}})
        compare(pair, f"POST /workflows?url={url}/allowed/far.war")
    assert_same(pair, lambda server: server.flow("far", headers={"X-Do": "str"}))
    assert downloaded() == [["far.mar", "far.war"]] * 2
    compare(pair, "DELETE /workflows/far")
    assert downloaded() == [[], []]
