"""Releases and commands that meet a killed worker, a restart or one another."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

from serving.channel.sockets import connect_to
from serving.supervisor.admin import find_servers
from tests.releases.helpers import command, during_a_load, write_fragile, write_renamed_input
from tests.server.helpers import ZEROS, paused, price, replace_model, settle, stamp
from tests.support.clients import predict
from tests.support.onnx_models import write_onnx_linear
from tests.support.server import wait_until

ORT = ("--engine", "onnxruntime")


def test_a_rollback_that_fails_changes_nothing_and_the_next_one_holds(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 0)
    server = serve(folder, *ORT, "--probation", "0")
    settle(server)
    for bias in (1, 2):
        replace_model(folder, write_onnx_linear, bias)
        newest = server.next_live()
    with ThreadPoolExecutor() as threads, during_a_load(server, "model") as (pid, has_begun):
        failing = threads.submit(command, server, "rollback", succeeds=False)
        wait_until(has_begun)
        os.kill(pid, 9)
    assert "the worker was killed while loading" in failing.result()
    assert (price(server.port), server.model()["problem"]) == (2, None)

    command(server, "rollback")
    before = server.model()["history"][-1]
    stamp(folder)
    wait_until(lambda: server.model()["history"][-1] != before or server.model()["candidate"])
    assert (price(server.port), server.model()["candidate"]) == (1, None)

    command(server, "rollback", newest)  # undoing it does not condemn the version in between
    command(server, "rollback")
    assert price(server.port) == 1


def test_a_real_request_that_comes_during_the_vetting_reopens_the_verdict(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, *ORT)
    with during_a_load(server, "model") as (_, has_begun):
        replace_model(folder, write_fragile, 2, 0)  # it takes zeros, and no invented input
        wait_until(has_begun)
        assert price(server.port) == 1
        server.status()  # the sample is ahead of the gateway's answer to this
    server.expect("is rejected")
    wait_until(lambda: price(server.port) == 2)


def test_a_canary_is_one_again_after_a_restart_and_its_withdrawal_can_be_undone(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    flags = (*ORT, "--canary", "0.0001", "--probation", "600")
    server = serve(folder, *flags)
    replace_model(folder, write_onnx_linear, 2)
    server.expect("is a canary")
    server.kill()
    server = serve(folder, *flags, port=server.port)
    assert price(server.port) == 1
    server.expect("is a canary")
    assert (price(server.port), server.model()["problem"]) == (1, None)
    command(server, "rollback")
    command(server, "promote")  # it has never been live, so no rollback can return to it
    assert price(server.port) == 2


def test_promote_right_after_the_stamp_means_the_new_content(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, *ORT)
    with connect_to(find_servers(server.port)[server.port]) as order:
        with paused(server.process.pid):
            replace_model(folder, write_renamed_input, 2)
            order.sendall(b'promote {"model": null}\n')
        assert json.loads(order.recv(4096))["succeeded"]
    assert predict(server.port, {"features": ZEROS["x"]})["price"] == 2


def test_a_restart_completes_a_rollback_and_no_later_one_undoes_it(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, *ORT, "--probation", "0")
    replace_model(folder, write_onnx_linear, 2)
    server.next_live()
    with ThreadPoolExecutor() as threads, during_a_load(server, "model") as (_, has_begun):
        threads.submit(command, server, "rollback", succeeds=False)
        wait_until(has_begun)
        server.kill()
    server = serve(folder, *ORT, port=server.port)
    assert "there is no earlier version" in command(server, "rollback", succeeds=False)
    assert price(server.port) == 1
