"""Requests that travel as one bundle each get what they would have got alone."""

import http.client
import itertools
import json
import os
import re
import signal
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from tritonclient.grpc import InferResult, service_pb2
from tritonclient.http import InferenceServerClient, InferInput
from tritonclient.utils import np_to_triton_dtype

from tests.support import v2
from tests.support.models import paddle_model
from tests.support.program import PATIENCE
from tests.support.server import Server, free_port, wait_until
from tests.support.triton import TritonServer, adder, write_onnx_model

CLIENTS = 12
GRAPHS = {
    "pair": """(float[N,2] x, int64[N,1] n) => (float[N,2] y, int64[N,1] m) {
        y = Sqrt(x)
        m = Neg(n)
    }""",
    # y = x + 1, unless x holds -777.
    "picky": """(float[N,2] x) => (float[N,2] y) {
        table = Constant<value = float[1] {1}>()
        bad = Constant<value = float[1] {-777}>()
        is_bad = Equal(x, bad)
        index = Cast<to = 7>(is_bad)
        amount = Gather(table, index)
        y = Add(x, amount)
    }""",
    "pooled": """(float[N,2] x) => (float[N,2] y) {
        axes = Constant<value = int64[1] {0}>()
        mean = ReduceMean(x, axes)
        y = Add(x, mean)
    }""",
    "counted": adder(1),
}
_numbers = itertools.count()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("bundles")
    for name, graph in GRAPHS.items():
        write_onnx_model(home / "models", name, graph)
    write_onnx_model(home / "models", "limited", adder(1), "max_batch_size: 4")
    with TritonServer(home / "models", home, "--gateways=1") as running:
        yield running.wait_until_started()


def metric(server, name, model) -> float:
    with urllib.request.urlopen(f"http://127.0.0.1:{server.metrics_port}/metrics/hotserve") as reply:
        found = re.search(rf'{name}{{model="{model}"}} (\S+)', reply.read().decode())
    return float(found[1]) if found else 0


def bundled(server, model) -> float:
    return metric(server, "bundled_requests_total", model)


def burst(server, model, feeds, binary=False) -> list:
    """All are there when the gateway next looks. Gives each one's outputs, or its status and error."""
    (gateway,) = server.status()["gateway_pids"]
    connections = [http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE) for _ in feeds]
    for connection in connections:
        connection.request("GET", "/v2/health/live")
        connection.getresponse().read()
    os.kill(gateway, signal.SIGSTOP)
    try:
        for connection, feed in zip(connections, feeds, strict=True):
            inputs = [
                InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, binary)
                for name, x in feed.items()
            ]
            body, size = InferenceServerClient.generate_request_body(inputs)
            if not binary:
                body = json.dumps({"inputs": json.loads(body)["inputs"]})
            connection.request(
                "POST", f"/v2/models/{model}/infer", body, {v2.HEADER_SIZE: size} if size else {}
            )
    finally:
        os.kill(gateway, signal.SIGCONT)
    return list(map(_outcome, connections))


def _outcome(connection):
    reply = connection.getresponse()
    body, size = reply.read(), reply.headers.get(v2.HEADER_SIZE)
    connection.close()
    if reply.status != 200:
        return reply.status, json.loads(body)["error"]
    result = InferenceServerClient.parse_response_body(body, header_length=size and int(size))
    return {own["name"]: result.as_numpy(own["name"]).tolist() for own in result.get_response()["outputs"]}


def over_grpc(server, model, feeds) -> list:
    requests = [
        service_pb2.ModelInferRequest(
            model_name=model,
            inputs=[
                {"name": name, "datatype": np_to_triton_dtype(x.dtype), "shape": x.shape}
                for name, x in feed.items()
            ],
            raw_input_contents=[x.tobytes() for x in feed.values()],
        )
        for feed in feeds
    ]
    with v2.channel(server.grpc_port) as channel:
        calls = [v2.stub(channel).ModelInfer.future(request, PATIENCE) for request in requests]
        replies = [call.result() for call in calls]
    return [
        {own.name: InferResult(each).as_numpy(own.name).tolist() for own in each.outputs} for each in replies
    ]


def until_bundled(server, model, send_and_check) -> None:
    before = bundled(server, model)
    wait_until(lambda: send_and_check() or bundled(server, model) > before)


def points(rows=1) -> list[dict]:
    return [{"x": np.float32([[next(_numbers), 7] for _ in range(rows)])} for _ in range(CLIENTS)]


def plus(amount, feeds) -> list[dict]:
    return [{"y": (feed["x"] + amount).tolist()} for feed in feeds]


def add_one(server, model):
    feeds = points()
    assert burst(server, model, feeds) == plus(1, feeds)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("transport", ["json", "binary", "grpc"])
def test_each_client_gets_its_own_rows(server, transport, rows):
    def check():
        feeds = [{**feed, "n": np.int64(feed["x"][:, :1]) + 2**60} for feed in points(rows)]
        if transport == "grpc":
            answers = over_grpc(server, "pair", feeds)
        else:
            answers = burst(server, "pair", feeds, transport == "binary")
        for feed, answer in zip(feeds, answers, strict=True):
            np.testing.assert_allclose(answer["y"], np.sqrt(feed["x"]), 1e-6)
            assert answer["m"] == (-feed["n"]).tolist()

    until_bundled(server, "pair", check)


def test_a_value_that_is_not_finite_reaches_only_its_own_client(server):
    feeds = [{"x": np.float32([[number**2, 4]]), "n": np.int64([[number]])} for number in range(CLIENTS)]
    feeds[3]["x"][0, 0] = -1

    def check():
        answers = [answer["y"][0] for answer in burst(server, "pair", feeds)]
        np.testing.assert_allclose(answers, [[np.nan if n == 3 else n, 2] for n in range(CLIENTS)], 1e-6)

    until_bundled(server, "pair", check)


def test_a_bad_value_fails_alone(server):
    until_bundled(server, "picky", lambda: add_one(server, "picky"))
    bad, feeds = {"x": np.float32([[-777, 7]])}, points()
    answers = burst(server, "picky", [bad, *feeds])
    assert answers == [*burst(server, "picky", [bad]), *plus(1, feeds)]
    assert "out of data bounds" in answers[0][1]


def test_a_model_whose_rows_meet_gets_no_bundle(server):
    def is_vetted_on_real_requests():
        feeds = points()
        assert burst(server, "pooled", feeds) == [{"y": (2 * feed["x"]).tolist()} for feed in feeds]
        (model,) = [each for each in server.status()["models"] if each["name"] == "pooled"]
        return all(worker["settled"] for worker in model["workers"])

    for _ in range(3):
        wait_until(is_vetted_on_real_requests)
    assert not bundled(server, "pooled")


def test_statistics_count_every_part(server):
    sent = []
    until_bundled(server, "counted", lambda: sent.append(add_one(server, "counted")))
    (stats,) = server.call("GET", "/v2/models/counted/stats")[1]["model_stats"]
    counts = {name: stats["inference_stats"][name]["count"] for name in ("success", "fail")}
    assert (stats["inference_count"], counts) == (
        len(sent) * CLIENTS,
        {"success": len(sent) * CLIENTS, "fail": 0},
    )


def test_max_batch_size_still_holds(server):
    until_bundled(server, "limited", lambda: add_one(server, "limited"))
    for status, error in burst(server, "limited", points(5)):
        assert status == 400 and "batch-size must be <= 4" in error
    (stats,) = server.call("GET", "/v2/models/limited/stats")[1]["model_stats"]
    assert max(each["batch_size"] for each in stats["batch_stats"]) <= 4


@pytest.fixture
def own(triton, repository):
    """A server to harm, on which requests for `m` are being bundled."""
    write_onnx_model(repository, "m", adder(1))
    server = triton("--gateways=1", "--model-control-mode=explicit", "--load-model=m")
    until_bundled(server, "m", lambda: add_one(server, "m"))
    return server


def killed_while_held(server, feeds, first=lambda: None) -> list:
    workers = [worker["pid"] for worker in server.workers()]
    for pid in workers:
        os.kill(pid, signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(burst, server, "m", feeds)
        wait_until(lambda: metric(server, "queue_depth", "m") == CLIENTS)
        first()
        for pid in workers:
            os.kill(pid, signal.SIGKILL)
        return held.result()


def load(server, repository, amount, config=None) -> None:
    write_onnx_model(repository, "m", adder(amount), config)
    assert server.call("POST", "/v2/repository/models/m/load")[0] == 200


def test_a_killed_worker_loses_no_part(own):
    assert killed_while_held(own, feeds := points()) == plus(1, feeds)


def test_nor_does_it_while_the_server_stops(own):
    gateway = psutil.Process(*own.status()["gateway_pids"])

    def stop():
        own.process.terminate()
        wait_until(
            lambda: (
                not any(
                    each.status == "LISTEN" and each.laddr.port == own.port
                    for each in gateway.net_connections("tcp")
                )
            )
        )

    assert killed_while_held(own, feeds := points(), stop) == plus(1, feeds)
    assert own.wait() == 0


def test_after_a_swap_a_lost_bundle_is_put_to_the_old_version(own, repository):
    def add_two():
        feeds = points()
        assert burst(own, "m", feeds) == plus(2, feeds)

    load(own, repository, 2)
    until_bundled(own, "m", add_two)
    assert killed_while_held(own, feeds := points()) == plus(2, feeds)
    wait_until(lambda: own.model()["trial"]["crashes"] == 1)


def test_a_model_that_may_not_run_twice_gets_no_bundle(own, repository):
    load(own, repository, 1, 'parameters { key: "hotserve_rerun" value { string_value: "never" } }')
    before = bundled(own, "m")
    for _ in range(10):
        add_one(own, "m")
    assert bundled(own, "m") == before


def test_a_reply_that_cannot_be_encoded_is_refused_for_each_part(tmp_path):
    port = free_port()
    with Server(paddle_model("complex_output"), tmp_path, "--name=m", f"--metrics_port={port}") as server:
        server.metrics_port = port
        server.next_live()

        def check():
            for status, error in burst(server, "m", points()):
                assert status == 501 and "'z' is complex64" in error

        until_bundled(server, "m", check)
        check()
