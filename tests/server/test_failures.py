"""Bad versions, dying processes, overload and shutdown."""

import os
import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.server.helpers import (
    ENDLESS,
    ZEROS,
    LinearLoad,
    limited,
    paused,
    price,
    read_answer,
    replace_model,
    send_unanswered,
    settle,
    stamp,
    write_spinner,
)
from tests.support.clients import Client, Refused, health, predict, request_fields
from tests.support.models import HAS_PIR, paddle_model, write_linear
from tests.support.onnx_models import write_onnx, write_onnx_linear
from tests.support.server import wait_until


def write_damaged(folder, layout, name, damage):
    shutil.copytree(paddle_model(layout), folder, dirs_exist_ok=True)
    (path,) = folder.glob(name)
    path.write_bytes(damage(path.read_bytes()))


def random_bytes(content):
    return np.random.default_rng(0).bytes(len(content))


def test_damaged_versions_leave_the_last_good_one_serving(serve, tmp_path):
    folder = write_linear(tmp_path / "model", 1)
    server = serve(folder)
    damages = [
        ("linear_separate", "fc_0.w_0", lambda content: content[:-4], "fc_0.w_0"),
        ("linear_combined", "__params__", lambda content: content[:-4], "__params__"),
        ("linear_pdmodel", "*.pdiparams", lambda content: content[:-4], "pdiparams"),
        *[("linear_pir", "*.pdiparams", lambda content: content[:-4], "pdiparams")] * HAS_PIR,
        ("linear_pdmodel", "*.pdmodel", random_bytes, "pdmodel"),
        ("linear_combined", "__model__", random_bytes, "__model__"),
    ]
    with LinearLoad(server.port, clients=3) as load:
        for layout, name, damage, cause in damages:
            replace_model(folder, write_damaged, layout, name, damage)
            server.expect(f"is rejected: .*{cause}.*{server.first_version} serves on")
            assert cause in server.model()["problem"]["detail"]
            load.wait_for_more()
        replace_model(folder, write_linear, 2)
        load.wait_for(good := server.next_live())
    assert (load.failures, load.biases) == ([], {server.first_version: {1}, good: {2}})


@pytest.mark.slow
def test_a_load_that_hangs_is_ended_and_blocks_no_later_version(serve, tmp_path):
    folder = write_spinner(tmp_path / "model", 1)
    server = serve(folder, "--load_timeout", "10")
    settle(server)
    with LinearLoad(server.port, clients=3) as load:
        replace_model(folder, write_spinner, 2, always=True)
        server.expect("is postponed: the load did not finish within 10 s.*serves on")
        (retrying,) = wait_until(lambda: server.workers("loading"))
        replace_model(folder, write_spinner, 3)
        load.wait_for(good := server.next_live())
    assert (load.failures, load.biases) == ([], {server.first_version: {1}, good: {3}})
    assert not psutil.pid_exists(retrying["pid"])


@pytest.mark.parametrize(
    ("signals", "outcome"),
    [
        ([signal.SIGKILL], r"is postponed: the worker was killed"),
        ([signal.SIGSEGV, signal.SIGSEGV], r"is rejected: the worker was ended by signal 11"),
    ],
)
def test_a_crash_in_loading_blames_the_version_and_a_kill_does_not(serve, tmp_path, signals, outcome):
    folder = write_spinner(tmp_path / "model", 1)
    server = serve(folder)
    replace_model(folder, write_spinner, 2, always=True)
    ended = [None]
    for number in signals:
        ended.extend(wait_until(lambda: {worker["pid"] for worker in server.workers("loading")} - set(ended)))
        os.kill(ended[-1], number)
    server.expect(outcome)
    assert price(server.port) == 1


def test_killed_workers_standbys_and_forkers_fail_no_request(serve, tmp_path):
    server = serve(write_linear(tmp_path / "model", 1), "--gateways", "2")
    settle(server)
    server.expect("has a new worker")
    with LinearLoad(server.port) as load:
        for round_number in range(5):
            model = server.wait_until_at_rest()
            victims = [model["workers"][0]["pid"]]
            if round_number >= 3:
                victims[:0] = model["standby_pids"]
            if round_number == 4:
                victims[:0] = [
                    process.pid for process in server.processes() if process.name() == "hot-forker"
                ]
            for pid in victims:
                os.kill(pid, signal.SIGKILL)
            server.expect("has a new worker")
            load.wait_for_more()
    assert (load.failures, load.biases) == ([], {server.first_version: {1}})


def test_readiness_is_false_while_there_is_no_worker(serve, tmp_path):
    server = serve(write_onnx_linear(tmp_path / "model", 1))
    model = server.wait_until_at_rest()
    assert health(server.port) == 200
    with Client(server.port) as waiting:
        with paused(model["standby_pids"][0]):
            os.kill(model["workers"][0]["pid"], signal.SIGKILL)
            server.expect("lost a worker")
            assert (health(server.port), health(server.port, "live")) == (503, 200)
            send_unanswered(waiting, ZEROS)
        assert read_answer(waiting)[1]["price"].item() == 1
    assert health(server.port) == 200


def test_a_killed_gateway_loses_only_its_own_connections(serve, tmp_path):
    server = serve(write_onnx_linear(tmp_path / "model", 1), "--gateways", "2")
    settle(server)
    with LinearLoad(server.port, clients=24, transports=["proto"]) as load:
        victim, survivor = wait_until(lambda: len(pids := server.status()["gateway_pids"]) == 2 and pids)
        held = [
            link for link in psutil.Process(victim).net_connections("tcp") if link.status == "ESTABLISHED"
        ]
        os.kill(victim, signal.SIGKILL)
        server.expect(f"gateway {victim} .*starting another")
        assert [price(server.port, transport) for transport in ("proto", "grpc") * 8] == [1] * 16
        load.wait_for_more()
    assert 0 < len(held) < 24
    assert len(load.failures) == len(held)
    assert all(isinstance(failure, ConnectionError) for failure in load.failures)
    assert survivor in server.status()["gateway_pids"]


def test_a_request_that_hangs_its_worker_fails_alone(serve, tmp_path):
    server = serve(write_spinner(tmp_path / "model", 1), "--run_timeout", "1.5", "--gateways", "2")
    settle(server)
    with LinearLoad(server.port, clients=8) as load:
        with pytest.raises(Refused, match=r"500.*died or hung.*log_id 77"):
            predict(server.port, ENDLESS, log_id=77)
        load.wait_for_more()
    assert load.failures == []
    assert server.log.count("was killed after hanging") == 2
    assert "request 77 for model 'model' failed" in server.log


def test_a_frozen_idle_worker_is_replaced(serve, tmp_path):
    server = serve(write_onnx_linear(tmp_path / "model", 1), "--run_timeout", "1")
    with paused(server.workers()[0]["pid"]):
        server.expect("was killed after hanging")
        assert price(server.port) == 1


def test_overload_is_refused_and_expired_requests_are_not_run(serve, tmp_path):
    flags = ("--gateways", "1", "--max_queue", "3", "--request_timeout", "2.5")
    server = serve(write_onnx_linear(tmp_path / "model", 1), *flags)
    worker = settle(server)["pid"]  # or else tuning may put another in the paused one's place
    client = Client(server.port, "grpc")
    client.predict(ZEROS)  # so that none of the next call's time goes to connecting
    runs = server.status()["counters"]["runs"]
    with client, paused(worker):
        with pytest.raises(Refused, match="504"):
            client.send(request_fields(ZEROS), timeout=2)
        for transport in ("json", "proto"):
            with pytest.raises(Refused, match=r"504: no answer within 2\.5 s"):
                price(server.port, transport)
        # Their clients have left, but the worker still holds them.
        for transport in ("grpc", "proto"):
            with pytest.raises(Refused, match=r"503.*overloaded"):
                price(server.port, transport)
    wait_until(lambda: server.status()["counters"]["failed"] == 5)
    assert price(server.port) == 1
    assert server.status()["counters"]["runs"] == runs + 1


def test_a_timeout_does_not_hand_shared_memory_to_another_client(serve, tmp_path):
    graph = "(float[N,50000] x) => (float[N,50000] y) { y = Neg(x) }"
    server = serve(write_onnx(tmp_path / "model", graph))
    feeds = [{"x": np.full((1, 50000), value, "float32")} for value in range(8)]
    clients = [Client(server.port) for _ in feeds]
    with paused(server.workers()[0]["pid"]):
        for index, (client, feed) in enumerate(zip(clients, feeds, strict=True)):
            send_unanswered(client, feed)
            if index % 2:
                client.connection.close()
    for client, feed in zip(clients[::2], feeds[::2], strict=True):
        np.testing.assert_array_equal(read_answer(client)[1]["y"], -feed["x"])


def test_sigterm_finishes_accepted_requests_and_refuses_late_ones(serve, tmp_path):
    server = serve(write_onnx_linear(tmp_path / "model", 1))
    with Client(server.port) as accepted, Client(server.port) as late, ThreadPoolExecutor() as pool:
        settle(server)
        late.predict(ZEROS)
        worker = server.wait_until_at_rest()["workers"][0]["pid"]
        with paused(worker):
            send_unanswered(accepted, ZEROS)
            for process in server.processes():  # as a service manager does
                process.terminate()
            server.expect("stopping")
            server.status()  # the gateways have had their orders
            with pytest.raises(Refused, match=r"503.*shutting down"):
                late.predict(ZEROS)
            ended = pool.submit(server.wait)
        assert read_answer(accepted)[1]["price"].item() == 1
        assert ended.result() == 0


def test_killing_the_supervisor_leaves_nothing_behind(serve, tmp_path):
    folder = write_spinner(tmp_path / "model")
    shared_before = set(Path("/dev/shm").iterdir())
    server = serve(folder, "--gateways", "2")
    replace_model(folder, write_spinner, always=True)
    wait_until(lambda: [worker for worker in server.workers("loading") if worker["pid"]])
    processes = server.processes()
    assert len(processes) >= 6
    server.kill()
    wait_until(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes))
    assert set(Path("/dev/shm").iterdir()) <= shared_before


@pytest.mark.slow
def test_a_restart_on_a_broken_folder_serves_that_folders_last_good_version(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 4)
    first = serve(folder)
    first.kill()
    for breakage in (lambda: (folder / "model.onnx").write_bytes(b"rubbish"), lambda: shutil.rmtree(folder)):
        breakage()
        server = serve(folder, port=first.port)
        assert (server.first_version, price(server.port)) == (first.first_version, 4)
        assert "SERVING IT INSTEAD OF THE FOLDER" in server.log
        assert server.model()["problem"] is not None
        server.kill()

    for model, flags in [(tmp_path / "other", ["--name", "model"]), (folder, ["--name", "other"])]:
        stranger = serve(model, *flags, port=first.port, wait=False)
        assert stranger.wait() == 1 and "cannot serve" in stranger.log

    (stored,) = first.state.glob("models/*/versions/*/model.onnx")
    stored.write_bytes(write_onnx_linear(tmp_path / "tampered", 5).joinpath("model.onnx").read_bytes())
    damaged = serve(folder, port=first.port, wait=False)
    assert damaged.wait() == 1 and "is damaged" in damaged.log

    mended = serve(write_onnx_linear(folder, 4), port=first.port)
    assert (mended.first_version, price(mended.port)) == (first.first_version, 4)


def test_a_fault_in_the_content_is_remembered_across_a_restart(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder)
    (folder / "model.onnx").write_bytes(b"rubbish")
    stamp(folder)
    server.expect("is rejected")
    server.kill()
    write_onnx_linear(folder, 1)
    server = serve(folder, port=server.port)
    with paused(*server.wait_until_at_rest()["standby_pids"]):  # so the verdict cannot come from a load
        (folder / "model.onnx").write_bytes(b"rubbish")
        stamp(folder)
        server.expect("is rejected: .*model.onnx")


def test_trouble_with_the_folders_or_the_machine_fails_only_the_update(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "models/model", 1)
    server = serve(folder)
    settle(server)

    def still_serves(cause: str) -> None:
        stamp(folder.parent)
        server.expect(f"{cause}.*serves on")
        assert price(server.port) == 1

    shutil.rmtree(folder)
    folder.symlink_to(folder)
    still_serves("is unusable")
    folder.unlink()
    write_onnx_linear(folder, 2)
    with limited(server.process.pid, resource.RLIMIT_FSIZE, 10):
        still_serves("could not be copied")
        shutil.rmtree(server.state)
    server.next_live()
    assert price(server.port) == 2


def test_a_gateway_without_descriptors_keeps_the_old_version_until_it_can_switch(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder)
    settle(server)
    with Client(server.port) as client:
        client.predict(ZEROS)
        with limited(server.status()["gateway_pids"][0], resource.RLIMIT_NOFILE, 3):
            replace_model(folder, write_onnx_linear, 2)
            server.expect("cannot connect to a new worker")
            assert client.predict(ZEROS)["price"].item() == 1
        server.next_live()
        assert client.predict(ZEROS)["price"].item() == 2


@pytest.mark.slow
def test_a_first_version_that_hangs_on_invented_input_serves_unprobed(serve, tmp_path):
    server = serve(write_spinner(tmp_path / "model", always=True), "--load_timeout", "10")
    assert server.workers()[0]["probed"] is False


def test_a_dead_standby_is_replaced(serve, tmp_path):
    server = serve(write_onnx_linear(tmp_path / "model"))
    (standby,) = server.wait_until_at_rest()["standby_pids"]
    os.kill(standby, signal.SIGKILL)
    assert wait_until(lambda: set(server.model()["standby_pids"]) - {standby})
