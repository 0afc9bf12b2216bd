"""Swaps, through the stamp and through the monitor."""

import os
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.monitor.helpers import Monitor
from tests.server.helpers import (
    ZEROS,
    LinearLoad,
    paused,
    price,
    read_answer,
    replace_model,
    send_unanswered,
    stamp,
)
from tests.support.clients import Client, predict
from tests.support.models import paddle_model, write_linear
from tests.support.onnx_models import write_onnx, write_onnx_linear
from tests.support.program import run
from tests.support.remote import FileServer, publish, stall
from tests.support.server import wait_until

RELEASE = "inference_PPLCNet_hand_new"


class Deployment:
    """A user's real set-up: a tar with a server and a client folder, followed into their parent."""

    def __init__(self, home: Path, remote: FileServer) -> None:
        self.home, self.remote = home, remote
        self.folder = home / "deploy_model/inference_PPLCNet_hand_htest"
        self.monitor = None

    def write(self, root: Path, bias: float) -> Path:
        write_linear(root / "PPLCNet_hand_serving", bias)
        (root / "PPLCNet_hand_client").mkdir(exist_ok=True)
        config = root / "PPLCNet_hand_serving/serving_server_conf.prototxt"
        shutil.copy(config, root / "PPLCNet_hand_client/serving_client_conf.prototxt")
        return root

    def publish(self, bias: float) -> None:
        source = self.write(self.home / "source", bias)
        publish(self.remote.root / "paddle_model", f"{RELEASE}.tar", source, RELEASE)

    def follow(self, interval: float) -> Monitor:
        flags = f"""--type=general --general_host={self.remote.url} --remote_path=paddle_model/
            --remote_model_name={RELEASE}.tar --unpacked_filename={RELEASE}
            --remote_donefile_name=fluid_time_file
            --local_path=deploy_model/ --local_model_name=inference_PPLCNet_hand_htest
            --local_timestamp_file=fluid_time_file --local_tmp_path=_tmp --interval={interval} --debug"""
        self.monitor = Monitor(flags.split(), self.home)
        return self.monitor


@pytest.fixture
def deployment(tmp_path):
    with FileServer(tmp_path / "remote") as remote:
        deployment = Deployment(tmp_path, remote)
        deployment.write(deployment.folder, 0)
        yield deployment
        if deployment.monitor:
            deployment.monitor.kill()


def footprint(server, deployment) -> dict[str, int]:
    server.wait_until_at_rest()
    processes = [*server.processes(), psutil.Process(deployment.monitor.process.pid)]
    files = [
        Path(root, name)
        for top in (server.state, deployment.folder.parent)
        for root, _, names in os.walk(top)
        for name in names
    ]
    return {
        "processes": len(processes),
        "memory": sum(process.memory_full_info().pss for process in processes),
        "descriptors": sum(process.num_fds() for process in processes),
        "threads": sum(process.num_threads() for process in processes),
        "files": len(files),
    }


@pytest.mark.slow
def test_fifty_swaps_through_the_monitor_lose_and_mix_nothing(serve, deployment):
    server = serve("PPLCNet_hand_serving", "--gateways", "2", cwd=deployment.folder)
    deployment.follow(interval=0.05)
    expected = {server.first_version: {0}}
    footprints = {}
    with LinearLoad(server.port, clients=16) as load:
        for bias in range(1, 51):
            deployment.publish(bias)
            version = server.next_live()
            expected[version] = {bias}
            load.wait_for(version)
            if bias in (10, 50):
                footprints[bias] = footprint(server, deployment)
    print(f"{sum(load.calls)} requests; after 10 and 50 swaps: {footprints}")
    assert load.failures == []
    assert load.biases == expected
    early, late = footprints.values()
    assert late["processes"] == early["processes"]
    assert late["memory"] < 1.05 * early["memory"]
    # A poll or a clean-up may be under way at either moment. A leak would be 40 or more.
    assert all(late[name] <= early[name] + 10 for name in ("descriptors", "threads", "files"))
    wait_until(lambda: len(list(server.state.glob("models/*/versions/*"))) == 3)


def test_a_killed_monitor_leaves_the_server_serving_and_resumes(serve, deployment):
    server = serve("PPLCNet_hand_serving", cwd=deployment.folder)
    with LinearLoad(server.port, clients=3) as load:
        deployment.publish(1)
        deployment.follow(interval=5)
        server.next_live()
        deployment.remote.faults[f"paddle_model/{RELEASE}.tar"] = stall(2000)
        deployment.monitor.kill()
        deployment.publish(2)
        deployment.follow(interval=5).expect("downloading")
        deployment.monitor.kill()
        load.wait_for_more()
        assert price(server.port) == 1
        deployment.remote.faults.clear()
        deployment.follow(interval=5)
        server.next_live()
        assert price(server.port) == 2
    assert load.failures == []


def test_a_server_started_inside_a_linked_folder_follows_the_link(serve, deployment):
    deployment.publish(1)
    deployment.follow(interval=0.05).expect("installed release")
    server = serve(".", cwd=deployment.folder / "PPLCNet_hand_serving")
    for bias in (2, 3, 4):  # enough for the folder that it started in to be deleted
        deployment.publish(bias)
        server.next_live()
        assert price(server.port) == bias


def test_a_stamp_counts_in_the_model_folder_and_two_levels_above(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "a 部署/b/served/model", 0)
    server = serve(folder.parent)
    for bias, place in enumerate([folder, *folder.parents[:3]], 1):
        write_onnx_linear(folder, bias)
        assert price(server.port) == bias - 1
        stamp(place)
        server.next_live()
        assert price(server.port) == bias
    write_onnx_linear(folder, 9)
    os.utime(folder / "fluid_time_file", (1, 1))  # as `rsync -t` can do
    server.next_live()
    assert price(server.port) == 9


def test_a_stamp_on_the_same_content_reloads_nothing(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model")
    server = serve(folder)
    worker = server.workers()[0]["pid"]
    (folder / "nohup.out").write_text("not part of the model")
    stamp(folder)
    server.expect("is unchanged")
    assert [worker["pid"] for worker in server.model()["workers"]] == [worker]
    assert sorted(path.name for path in folder.iterdir()) == ["fluid_time_file", "model.onnx", "nohup.out"]


def test_a_request_in_flight_is_finished_by_the_old_version(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, "--probation", "0")
    with Client(server.port) as slow:
        with paused(server.workers()[0]["pid"]):
            send_unanswered(slow, ZEROS)
            replace_model(folder, write_onnx_linear, 2)
            new = server.next_live()
            assert predict(server.port, ZEROS).version == new
            assert len(server.workers("draining")) == 1
        _, answer = read_answer(slow)
    assert (answer.version, answer["price"].item()) == (server.first_version, 1)
    server.wait_until_at_rest()


def test_a_swap_may_change_the_framework(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder)
    with LinearLoad(server.port, clients=3) as load:
        replace_model(folder, write_linear, 2)
        load.wait_for(new := server.next_live())
    assert (load.failures, load.biases) == ([], {server.first_version: {1}, new: {2}})


def test_a_version_that_breaks_the_clients_is_rejected_until_it_is_promoted(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder)
    renamed = "(float[N,13] features) => (float[N,13] price) { price = Neg(features) }"
    replace_model(folder, write_onnx, renamed)
    server.expect("is rejected: it fails a request that the live version ran: the model has no input 'x'")

    predict(server.port, ZEROS, ["price"])
    server.expect("is rejected")  # judged again, now that there is a real request
    replace_model(folder, write_onnx, "(float[N,13] x) => (float[N,13] cost) { cost = Neg(x) }")
    server.expect("is rejected.*has no output 'price'")
    assert price(server.port) == 1

    server.kill()
    server = serve(folder, port=server.port)
    assert price(server.port) == 1
    assert run("serving.cli", "promote", "--port", server.port).returncode == 0
    np.testing.assert_array_equal(predict(server.port, ZEROS)["cost"], ZEROS["x"])


def test_a_folder_that_vanishes_unloads_nothing(serve, tmp_path):
    folder = tmp_path / "models/model"
    shutil.copytree(paddle_model("linear_pdmodel"), folder)
    server = serve(folder)
    shutil.rmtree(folder)
    stamp(folder.parent)
    server.expect("is unusable.*serves on")
    os.kill(server.workers()[0]["pid"], 9)  # its replacement must load from the snapshot
    assert price(server.port) == 0.5
    stamp(write_linear(folder, 7))
    server.next_live()
    assert (price(server.port), server.model()["problem"]) == (7, None)
