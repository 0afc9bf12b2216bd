"""Several devices. `--gpu_ids=-1,-1` gives two workers on the CPU, placed and swapped as on two cards."""

import os
import signal

import pytest

from tests.server.helpers import (
    ZEROS,
    LinearLoad,
    paused,
    price,
    read_answer,
    replace_model,
    send_unanswered,
    settle,
    write_spinner,
)
from tests.support.clients import Client, health
from tests.support.onnx_models import write_onnx_linear
from tests.support.server import wait_until

TWO = "--gpu_ids=-1,-1"


def test_work_goes_to_the_least_loaded_worker(serve, tmp_path):
    server = serve(write_onnx_linear(tmp_path / "model", 1), TWO)
    settle(server)
    first, _ = server.workers()
    with Client(server.port) as one, Client(server.port) as other:
        with paused(first["pid"]):
            send_unanswered(one, ZEROS)
            send_unanswered(other, ZEROS)
            # One of the two is now stuck, so all that follows must avoid its worker.
            wait_until(lambda: server.status()["counters"]["succeeded"] == 2)
            assert [price(server.port) for _ in range(10)] == [1] * 10
        assert read_answer(one)[0] == read_answer(other)[0] == 200


def test_one_device_carries_on_while_the_other_is_replaced(serve, tmp_path):
    server = serve(write_onnx_linear(tmp_path / "model", 1), TWO)
    settle(server)
    model = server.wait_until_at_rest()
    with paused(model["standby_pids"][0]), paused(model["standby_pids"][1]):
        os.kill(model["workers"][0]["pid"], signal.SIGKILL)
        server.expect("lost a worker")
        assert (health(server.port), price(server.port)) == (200, 1)
    assert wait_until(lambda: len(server.workers()) == 2)


def test_no_device_switches_until_all_are_vetted(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, TWO)
    settle(server)
    with paused(server.wait_until_at_rest()["standby_pids"][1]):
        replace_model(folder, write_onnx_linear, 2)
        wait_until(lambda: server.workers("vetted"))
        assert {price(server.port) for _ in range(10)} == {1}
    server.next_live()
    assert {price(server.port) for _ in range(10)} == {2}


def test_a_rolling_swap_holds_one_version_on_a_device_and_undoes_a_bad_one(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, TWO, "--swap", "rolling")
    settle(server)
    with LinearLoad(server.port, clients=6) as load:
        with paused(server.wait_until_at_rest()["standby_pids"][1]):
            replace_model(folder, write_onnx_linear, 2)

            def halfway():
                workers = server.model()["workers"]
                assert len(workers) <= 2
                states = [(worker["state"], worker["version"] != server.first_version) for worker in workers]
                return sorted(states) == [("live", True), ("loading", True)]

            wait_until(halfway)
            assert price(server.port) == 2
        good = server.next_live()
        replace_model(folder, lambda _: (folder / "model.onnx").write_bytes(b"rubbish"))
        server.expect("is rejected")
        wait_until(lambda: [worker["version"] for worker in server.workers()] == [good, good])
        load.wait_for_more()
    assert (load.failures, load.biases) == ([], {server.first_version: {1}, good: {2}})


def test_a_rolling_swap_on_one_device_holds_requests_until_it_is_done(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, "--swap", "rolling")
    settle(server)
    with LinearLoad(server.port, clients=6) as load:
        replace_model(folder, write_onnx_linear, 2)
        load.wait_for(new := server.next_live())
    assert (load.failures, load.biases) == ([], {server.first_version: {1}, new: {2}})


def test_one_crash_on_each_device_does_not_condemn_a_version(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, TWO)
    first, second = server.wait_until_at_rest()["standby_pids"]
    with paused(first), paused(second):
        replace_model(folder, write_onnx_linear, 2)
        wait_until(lambda: len(server.workers("loading")) == 2)
        for pid in (first, second):
            os.kill(pid, signal.SIGSEGV)
    server.next_live()
    assert price(server.port) == 2


@pytest.mark.slow
def test_a_rolling_swap_that_hangs_is_not_tried_again(serve, tmp_path):
    folder = write_spinner(tmp_path / "model", 1)
    server = serve(folder, "--swap", "rolling", "--load_timeout", "10")
    replace_model(folder, write_spinner, 2, always=True)
    server.expect("is rejected: the load did not finish")
    assert price(server.port) == 1
