"""TorchServe's workflows. tests/compat/torchserve holds the same against the real server."""

import importlib.util
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.program import run
from tests.support.server import wait_until
from tests.support.torchserve import HANDLERS, OPEN, TorchServer, archive, workflow_archive

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ts"), reason="run `make setup-torchserve`")

DIAMOND = {"first": ["left", "right", "passed"], "left": ["join"], "right": ["join"], "passed": ["join"]}
VERSION = {"X-Do": "version"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("家 home")
    archive(home / "store", "probe")
    (home / "flows").mkdir()
    with TorchServer(home, "--ncs", "--workflow-store", "flows", *OPEN) as running:
        running.flows = home / "flows"
        yield running


def register(server, name, dag, models=None):
    war = workflow_archive(server.flows, name, dag, models)
    return server.manage("POST", f"/workflows?url={war.name}")


def steps(server, workflow):
    """Their workers' pids."""
    names = [each["modelName"] for each in server.must("GET", "/models")["models"]]
    return {
        name.partition("__")[2]: [each["pid"] for each in server.must("GET", f"/models/{name}")[0]["workers"]]
        for name in names
        if name.startswith(f"{workflow}__")
    }


def problem(server, workflow):
    return server.must("GET", f"/workflows/{workflow}")[0].get("problem", "")


def test_roots_get_the_request_and_leaves_make_the_answer(server):
    dag = {"show": ["also"], "first": ["also", "passed"]}
    assert register(server, "ends", dag).status == 200
    reply = server.flow("ends", "[1]", {"Content-Type": "application/json", "X-Note": "hello"})
    shown = json.dumps({"data": {"body": "[1]"}, "note": "hello"}, indent=2)
    data = {"first": "bytearray(b'1')", "show": repr(bytearray(shown.encode()))}
    assert reply.json() == {"also": {"data": data, "note": "hello"}, "passed": 1}
    assert reply.headers["content-type"] == "application/json"
    assert server.must("GET", "/workflows/ends")[0]["workflowDag"] == "{show=[also], first=[also, passed]}"
    assert server.manage("POST", "/workflows?url=ends.war").status == 409
    assert server.manage("POST", "/models?url=probe.mar&model_name=ends__show").status == 409
    assert server.manage("DELETE", "/models/ends__show").status == 403
    server.must("DELETE", "/workflows/ends")
    assert (server.flow("ends").status, steps(server, "ends")) == (404, {})
    assert (server.flows / "ends.war").exists()


def test_a_step_batches_and_its_failure_names_it(server):
    models = {"m": {"url": "probe.mar", "batch-size": 2, "max-batch-delay": 60_000}}
    assert register(server, "pairs", {"m": ["passed"]}, models).status == 200

    def both(*deeds):
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda do: server.flow("pairs", headers={"X-Do": do}), deeds))

    good, bad = both("process", "422")
    assert (good.json()["batch"], bad.status) == (2, 500)
    assert bad.json()["message"].startswith("in step 'm': the handler answered with status 422")
    assert both("raise", "raise")[0].json()["message"] == "in step 'm': Prediction failed"
    with ThreadPoolExecutor(1) as pool:  # the step is a model too, and shares its batches
        waiting = pool.submit(server.flow, "pairs", headers=VERSION)
        wait_until(lambda: server.must("GET", "/models/pairs__m")[0]["jobQueueStatus"]["pendingRequests"])
        assert server.predict("pairs__m", do="version").body == waiting.result().body == b"1.0"


def test_a_step_has_its_timeout_and_gives_only_the_end_of_a_stream(server):
    archive(server.store, "countdown", "countdown", config={"continuousBatching": True})
    models = {"count": {"url": "countdown.mar"}}
    assert register(server, "counted", {"count": ["passed"]}, models).status == 200
    assert server.flow("counted", "3").body == b"1;"
    models = {"timeout-ms": 50, "retry-attempts": 2, "m": {"url": "probe.mar"}}
    assert register(server, "slow", {"m": []}, models).status == 200
    assert (
        server.flow("slow", headers={"X-Do": "hang"}).json()["message"].startswith("in step 'm': no answer")
    )
    assert "retry-attempts is not honoured" in server.log


@pytest.mark.parametrize(
    ("dag", "models", "status", "complaint"),
    [
        (
            {"first": ["join"], "join": ["show"], "show": ["join"]},
            {},
            400,
            "cycle: 'join' -> 'show' -> 'join'",
        ),
        ({"first": ["m"]}, {"m": {"url": "none.mar"}}, 500, "bad__m failed to register. Details: Model not"),
        ({"first": ["m"]}, {"m": {"url": "../store/probe.mar"}}, 500, "Relative path is not allowed"),
        ({"first": ["m"]}, {"m": {"url": "http://127.0.0.1:1/m.mar"}}, 500, "allowed_urls"),
        ({"m": []}, {"m": {"url": "probe.mar", "batch-size": "many"}}, 400, "of step 'm' is wrong"),
        ({"first": ["typo"]}, {}, 500, "step 'bad__typo' is not served: the module nodes must define"),
    ],
)
def test_a_faulty_workflow_names_the_step_and_leaves_nothing(server, dag, models, status, complaint):
    before = set((server.state / "torchserve/archives").iterdir())
    reply = register(server, "bad", dag, models)
    assert (reply.status, complaint in reply.json()["message"]) == (status, True), reply.body
    assert (steps(server, "bad"), server.manage("GET", "/workflows/bad").status) == ({}, 404)
    assert set((server.state / "torchserve/archives").iterdir()) == before


def test_only_the_workflow_store_is_allowed(server):
    outside = workflow_archive(server.store, "outside", {"first": []})
    for url in ("outside.war", "../store/outside.war", "file:///etc/outside.war", "%00"):
        assert server.manage("POST", f"/workflows?url={url}").json()["type"] == "WorkflowNotFoundException"
    assert "POST /workflows" in server.manage("POST", f"/models?url={outside.name}").json()["message"]


def test_it_swaps_as_a_whole_under_load(server):
    def release(number, left, right, dag=DIAMOND):
        functions = (HANDLERS / "nodes.py").read_text().replace('"1"', f'"{number}"')
        models = {"max-batch-delay": 0, "left": {"url": left}, "right": {"url": right}}
        workflow_archive(server.flows, "live", dag, models, functions)

    def await_answer(text):
        wait_until(lambda: server.flow("live", headers=VERSION).body.decode() == text)

    answers = [f"left={n} passed={n} right={n}" for n in "12"]
    answers += ["left=3 passed=2 right=2", "left=3 right=2"]
    for name in ("left1", "right1", "left2"):
        archive(server.store, name, version=name[-1])
    release(1, "left1.mar", "right1.mar")
    server.must("POST", "/workflows?url=live.war")
    with server.under_load("live", 3, "wfpredict") as seen:
        release(2, "left2.mar", "right2.mar")
        wait_until(lambda: "Model not found at: right2.mar" in problem(server, "live"))
        archive(server.store, "right2", "broken", "2")
        wait_until(lambda: "it swaps together with 'live__right'" in problem(server, "live"))
        await_answer(answers[0])
        archive(server.store, "right2", version="2")
        await_answer(answers[1])
        before = steps(server, "live")

        archive(server.store, "left2", version="3")
        await_answer(answers[2])
        after = steps(server, "live")
        assert [step for step in before if before[step] != after[step]] == ["left"]

        release(
            2, "left2.mar", "right2.mar", {"first": ["left", "right"], "left": ["join"], "right": ["join"]}
        )
        await_answer(answers[3])
        del after["passed"]
        wait_until(lambda: steps(server, "live") == after)
    assert set(seen) <= {(200, answer) for answer in answers}
    assert {(200, answers[0]), (200, answers[3])} <= set(seen)


def test_a_rollback_and_restarts(tmp_path):
    archive(tmp_path / "store", "m", version="1")
    war = workflow_archive(tmp_path / "store", "kept", {"m": ["passed"]}, {"m": {"url": "m.mar"}})
    with TorchServer(tmp_path, *OPEN) as server:
        server.must("POST", "/workflows?url=kept.war")
        archive(server.store, "m", version="2")
        wait_until(lambda: server.flow("kept", headers=VERSION).body == b"2")
        rollback = run("serving.cli", "rollback", "--port", server.port, "--name", "workflows/kept")
        assert (rollback.returncode, server.flow("kept", headers=VERSION).body) == (0, b"1"), rollback.stderr
    war.write_text("damaged")
    with TorchServer(tmp_path, ports=server.ports) as server:
        found = json.loads((tmp_path / "key_file.json").read_text())
        keys = {kind: {"Authorization": f"Bearer {each['key']}"} for kind, each in found.items()}
        assert server.flow("kept", headers=VERSION | keys["inference"]).body == b"1"
        assert (
            "kept.war"
            in server.manage("GET", "/workflows/kept", None, keys["management"]).json()[0]["problem"]
        )
        assert server.flow("kept", headers=keys["management"]).status == 400
        assert server.manage("GET", "/workflows", None, keys["inference"]).status == 400
        for method, url in (("POST", "/workflows?url=kept.war"), ("DELETE", "/workflows/kept")):
            assert (
                "--enable-model-api" in server.manage(method, url, None, keys["management"]).json()["message"]
            )
