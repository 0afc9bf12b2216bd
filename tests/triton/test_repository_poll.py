"""A repository that changes under load."""

import os
import shutil
import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from tritonclient.grpc import InferenceServerClient

from tests.support.server import wait_until
from tests.support.triton import (
    TritonServer,
    adder,
    infer,
    states,
    write_model,
    write_onnx_model,
    write_python_model,
)

POLL = ("--model-control-mode=poll", "--repository-poll-secs=0.05", "--repository-settle-secs=0.2")
ZEROS = np.zeros((1, 2), np.float32)
CONFIG = """
    max_batch_size: 4
    input { name: "x" data_type: TYPE_FP32 dims: 2 }
    output { name: "y" data_type: TYPE_FP32 dims: 2 }
    parameters { key: "hotserve_rerun" value { string_value: "always" } }
"""
CODE = """
    import triton_python_backend_utils as utils

    class TritonPythonModel:
        def initialize(self, args):
            self.amount = float(open(f"{args['model_repository']}/{args['model_version']}/weights").read())

        def execute(self, requests):
            inputs = [request.inputs()[0].as_numpy() for request in requests]
            return [utils.InferenceResponse([utils.Tensor("y", x + self.amount)]) for x in inputs]
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("poll")
    (home / "models").mkdir()
    with TritonServer(home / "models", home, *POLL, "--probation=0") as running:
        running.models = home / "models"
        running.wait_until_started()
        with InferenceServerClient(running.grpc_url) as client:
            assert client.is_server_ready()  # at once, and though it is empty
        write_onnx_model(running.models, "anchor", adder(0))
        yield running


def answer(server, model, version=""):
    label, outputs = infer(server, model, version, x=ZEROS)
    return label, outputs["y"][0, 0]


def publish(server, name, version, weights, code=CODE):
    write_model(server.models, name, None, {f"{version}/weights": str(weights), f"{version}/model.py": code})


def until_ready(server, name, *versions):
    wait_until(lambda: {v for v, state in states(server, name).items() if state == "READY"} == set(versions))


def workers(server, name):
    models = [model for model in server.status()["models"] if model["name"] == name]
    return [worker["pid"] for model in models for worker in model["workers"] if worker["state"] == "live"]


@contextmanager
def load(server, model):
    """Yields the answers seen. No request may fail."""
    seen, failures, done = set(), [], threading.Event()
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [0, 0]}]}

    def call():
        while not done.wait(0.005):
            status, reply = server.call("POST", f"/v2/models/{model}/infer", body)
            if status == 200:
                seen.add((reply["model_version"], reply["outputs"][0]["data"][0]))
            else:
                failures.append(reply)

    threads = [threading.Thread(target=call) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        wait_until(lambda: seen or failures)
        yield seen
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert not failures


def test_changes_under_load_fail_no_request(server):
    folder = write_model(server.models, "busy", CONFIG)
    publish(server, "busy", 1, 1)
    until_ready(server, "busy", "1")
    with load(server, "busy") as seen:
        publish(server, "busy", 2, 2)
        wait_until(lambda: ("2", 2) in seen)
        assert states(server, "busy") == {"1": "UNAVAILABLE: unloaded", "2": "READY"}
        (folder / "2/weights").write_text("3")
        wait_until(lambda: ("2", 3) in seen)
        shutil.rmtree(folder / "2")
        wait_until(lambda: answer(server, "busy") == ("1", 1))
        os.kill(dead := workers(server, "busy")[0], signal.SIGKILL)
        wait_until(lambda: workers(server, "busy") not in ([], [dead]))
        write_model(server.models, "busy", CONFIG + "instance_group { count: 2 }")
        wait_until(lambda: len(workers(server, "busy")) == 2)
    assert seen == {("1", 1), ("2", 2), ("2", 3)}
    assert not list(folder.rglob("__pycache__"))


def test_broken_versions_leave_the_old_one_serving_and_say_why(server):
    folder = write_model(server.models, "frail", CONFIG)
    publish(server, "frail", 1, 1)
    until_ready(server, "frail", "1")

    def until_told(version, words):
        wait_until(lambda: words in states(server, "frail").get(version, ""))
        assert server.call("GET", "/v2/health/ready")[0] == 200

    with load(server, "frail") as seen:
        (folder / "1/model.py").write_text("class Triton(")
        until_told("1", "READY: serves as it was")
        (folder / "2").mkdir()
        until_told("2", "UNAVAILABLE: its config names no backend, and version 2 has none of")
        write_python_model(server.models, "frail", None, CODE, version=2)
        until_told("2", f"{folder}/2/weights")
        publish(server, "frail", 2, 2, code="import threading; threading.Event().wait()")
        until_told("2", "LOADING")
        write_model(server.models, "frail", "max_batch_size: four")
        until_told("2", "config.pbtxt cannot be parsed: 1:17")
        assert seen == {("1", 1)}
        write_model(server.models, "frail", CONFIG)
        publish(server, "frail", 2, 2)
        wait_until(lambda: ("2", 2) in seen)


def test_the_version_policy_chooses_what_serves(server):
    for version in (1, 2, 10):
        write_onnx_model(server.models, "many", adder(version), version=version)
    write_model(server.models, "many", "version_policy { all {} }", {"011/model.onnx": "", "notes/a": ""})
    until_ready(server, "many", "1", "2", "10")
    assert [answer(server, "many", label) for label in ("", "1")] == [("10", 10), ("1", 1)]
    with load(server, "many"):
        write_model(server.models, "many", "version_policy { latest { num_versions: 2 } }")
        until_ready(server, "many", "2", "10")
        write_model(server.models, "many", "version_policy { specific { versions: [1, 7] } }")
        until_ready(server, "many", "1")
    assert answer(server, "many") == ("1", 1)
    shutil.rmtree(server.models / "many")
    wait_until(lambda: server.call("GET", "/v2/models/many/ready")[0] == 400)
    assert states(server, "many") == {}


def test_readiness_follows_a_model_that_cannot_serve(server):
    write_model(server.models, "late", CONFIG)
    wait_until(lambda: server.call("GET", "/v2/health/ready")[0] == 400)
    assert "it has no version" in states(server, "late")[""]
    publish(server, "late", 1, 1)
    wait_until(lambda: server.call("GET", "/v2/health/ready")[0] == 200)
    assert answer(server, "late") == ("1", 1)
