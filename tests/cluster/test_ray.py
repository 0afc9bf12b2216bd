"""`hotserve ray` and a Serve config file, on a real Ray cluster."""

import contextlib
import importlib.util
import json
import subprocess
import sys
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import psutil
import pytest
import requests
import tritonclient.grpc as triton
import yaml

from serving.supervisor.admin import find_servers, send_command
from tests.cluster.ray_cluster import ray_cluster
from tests.cluster.releases import PacedLoad, ask, publish
from tests.cluster.tools import needs
from tests.server.helpers import ZEROS
from tests.support.clients import Refused, predict
from tests.support.program import PATIENCE, PROJECT, run
from tests.support.server import wait_until
from tests.support.torchserve import Client

pytestmark = pytest.mark.timeout(400)

HTTP, GRPC = 8000, 9000
ORIGIN = f"http://127.0.0.1:{HTTP}"
# Two nodes on one machine cannot both have the port.
FLAGS = ("--head_only", "--grpc_port", GRPC, "--monitor_flags=--interval 0.3")


@pytest.fixture(scope="module")
def cluster():
    needs("the ray extra", importlib.util.find_spec("ray"))
    with ray_cluster() as cluster:
        yield cluster


@pytest.fixture
def deploy(cluster):
    def start(store: Path, *flags) -> None:
        done = cluster.hotserve("--remote_path", store, *FLAGS, *flags)
        assert done.returncode == 0, done.stderr

    yield start
    assert cluster.hotserve("--stop").returncode == 0
    wait_until(lambda: not cluster.processes())


def live_versions() -> list[str]:
    """Of each replica's server, asked directly."""
    versions = []
    for name in find_servers().values():
        with contextlib.suppress(OSError, ValueError, IndexError):  # it is starting or ending
            workers = json.loads(send_command(name, "status"))["models"][0]["workers"]
            versions += {worker["version"] for worker in workers if worker["state"] == "live"}
    return versions


def node_of(server: psutil.Process) -> int:
    return next(parent.pid for parent in server.parents() if parent.name() == "raylet")


def test_replicas_follow_one_publish_and_outlast_a_node(cluster, deploy, tmp_path):
    second_node = cluster.add_node()
    publish("serve", store := tmp_path / "the store", 1)
    deploy(store, "--replicas", 2, "serve", "--engine", "onnxruntime")
    first = cluster.servers()
    assert len({node_of(server) for server in first}) == len(first) == 2
    (old,) = set(live_versions())

    with (
        PacedLoad(HTTP, clients=2, transports=("json", "proto")) as http,
        PacedLoad(GRPC, clients=2, transports=("grpc",)) as grpc,
    ):
        publish("serve", store, 2)
        new, other = wait_until(lambda: len(now := live_versions()) == 2 and old not in now and now)
        http.wait_for_more(10), grpc.wait_for_more(10)
    assert new == other
    assert (http.failures, grpc.failures) == ([], [])
    assert http.biases == grpc.biases == {old: {1}, new: {2}}
    assert cluster.servers() == first
    for port, transport in (HTTP, "json"), (GRPC, "grpc"):
        with pytest.raises(Refused, match=r"400: .*\by\b"):
            predict(port, {"y": ZEROS["x"]}, transport=transport)

    cluster.nodes.remove_node(second_node, allow_graceful=False)
    wait_until(lambda: len(set(first) & set(cluster.servers())) == 1)
    with PacedLoad(HTTP, clients=2, transports=("json",)) as http:
        wait_until(lambda: live_versions() == [new, new])
        http.wait_for_more(10)
    assert (http.failures, http.biases) == ([], {new: {2}})


def test_a_dead_replica_leaves_nothing_and_its_successor_needs_no_store(cluster, deploy, tmp_path):
    publish("torchserve", store := tmp_path / "store", 3)
    deploy(store, "--route_prefix", "/shop", "torchserve")
    assert ask("torchserve", f"{ORIGIN}/shop") == 3
    assert (
        requests.post(
            f"{ORIGIN}/shop/predictions/constant", iter([bytes(1 << 20)] * 3), timeout=PATIENCE
        ).json()
        == 3
    )
    streamed = Client()
    streamed.ports["grpc_inference"] = GRPC
    (reply,) = streamed.call("StreamPredictions", model_name="constant", input={"data": b"x"})
    assert reply.prediction == b"3"
    store.rename(tmp_path / "away")

    def replaced_after_killing(victim: psutil.Process) -> None:
        before = set(cluster.processes())
        victim.kill()
        wait_until(lambda: not before & set(cluster.processes()))
        wait_until(live_versions)
        assert ask("torchserve", f"{ORIGIN}/shop") == 3

    replaced_after_killing(cluster.servers()[0].parent())
    replaced_after_killing(cluster.servers()[0])
    replaced_after_killing(cluster.monitors()[0])


def test_a_replica_that_cannot_start_says_why(cluster, deploy, tmp_path):
    done = cluster.hotserve("--remote_path", tmp_path, *FLAGS)
    assert done.returncode == 1
    assert "`hotserve monitor` ended with status 1" in done.stderr
    assert "fluid_time_file" in done.stderr


def test_the_config_file_serves_triton_clients(cluster, tmp_path):
    publish("triton", tmp_path / "store", 5)
    config = yaml.safe_load((PROJECT / "deploy/ray-serve.yaml").read_text())
    config["applications"][0]["args"]["remote_path"] = str(tmp_path / "store")
    (tmp_path / "serve.yaml").write_text(yaml.safe_dump(config | {"proxy_location": "HeadOnly"}))
    serve = Path(sys.executable).with_name("serve")
    command = [serve, "run", "--non-blocking", "--address", cluster.nodes.address, tmp_path / "serve.yaml"]
    subprocess.run(command, check=True, timeout=PATIENCE)
    wait_until(live_versions)
    wait_until(lambda: requests.get(f"{ORIGIN}/v2/health/ready", timeout=PATIENCE).ok)

    assert ask("triton", ORIGIN) == 5
    rows = np.arange(8, dtype="float32").reshape(-1, 2)
    inputs = [triton.InferInput("x", rows.shape, "FP32").set_data_from_numpy(rows)]
    with triton.InferenceServerClient(f"127.0.0.1:{GRPC}") as client:
        assert client.get_model_metadata("adder").inputs[0].name == "x"
        np.testing.assert_array_equal(client.infer("adder", inputs).as_numpy("y"), rows + 5)
        replies = SimpleQueue()
        client.start_stream(lambda result, error: replies.put(error or result.as_numpy("y")))
        for _ in range(2):
            client.async_stream_infer("adder", inputs)
            np.testing.assert_array_equal(replies.get(timeout=PATIENCE), rows + 5)


def test_a_missing_extra_gives_the_command_that_installs_it():
    script = "import sys; sys.modules['ray'] = None; from serving.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "ray", "--remote_path", "store"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1
    assert "install the ray extra with `" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("", "--remote_path is required"),
        ("--remote_path store status", "'status' is none of serve, triton, torchserve"),
        ("--remote_path store serve --port=9393", "a replica takes no --port"),
        ("--remote_path store triton --tls-cert own.pem", "a replica takes no --tls-cert"),
        ("--remote_path store --replicas 0", "replicas"),
        ("--remote_path store --replicas 3 --max_replicas 2", "below the 3 replicas"),
    ],
)
def test_bad_flags_are_refused_before_ray_is_asked(flags, complaint):
    done = run("serving.cli", "ray", *flags.split())
    assert done.returncode == 2
    assert complaint in done.stderr.splitlines()[-1]
