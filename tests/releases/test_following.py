"""Servers with their monitors: outages, fleets, and what `hotserve status` says of them."""

import contextlib
import json
import re
import urllib.request

import pytest

from tests.monitor.helpers import Monitor
from tests.releases.helpers import command, write_nan
from tests.server.helpers import price, settle
from tests.support.onnx_models import write_onnx_linear
from tests.support.program import run
from tests.support.remote import FileServer, publish, status
from tests.support.server import free_port, wait_until

ORT = ("--engine", "onnxruntime")


class Site:
    def __init__(self, home, remote, stack) -> None:
        self.home, self.remote, self._stack = home, remote, stack

    def publish(self, write, *arguments) -> None:
        publish(self.remote.root, "model.tar", write(self.home / "source", *arguments), ".")

    def follow(self, name: str) -> Monitor:
        flags = ["--remote_path", self.remote.url, "--local_path", name, "--interval", "0.1"]
        monitor = Monitor(flags, self.home)
        self._stack.callback(monitor.kill)
        monitor.expect("installed release|up to date")
        return monitor


@pytest.fixture
def site(tmp_path):
    with contextlib.ExitStack() as stack:
        site = Site(tmp_path, stack.enter_context(FileServer(tmp_path / "remote")), stack)
        site.publish(write_onnx_linear, 1)
        yield site


@pytest.mark.slow
def test_servers_that_follow_one_donefile_reach_the_same_version(serve, site):
    def start(name):
        site.follow(name)
        return serve(site.home / name, *ORT)

    servers = [start(name) for name in "abc"]
    site.publish(write_onnx_linear, 2)
    versions = {server.next_live() for server in servers}
    late = start("d")
    assert (versions, price(late.port)) == ({late.first_version}, 2)


def test_an_outage_shows_in_the_status_and_costs_nothing_even_across_a_restart(serve, site):
    site.follow("served")
    site.remote.faults["fluid_time_file"] = status(500)
    serve(site.home / "served", *ORT, port=(port := free_port())).kill()
    server = serve(
        site.home / "served",
        *ORT,
        "--enable_prometheus",
        "--prometheus_port",
        (metrics := free_port()),
        port=port,
    )

    def staleness():
        with urllib.request.urlopen(f"http://127.0.0.1:{metrics}/metrics") as page:
            return float(re.search(r'staleness_seconds{model="served"} (\S+)', page.read().decode())[1])

    wait_until(lambda: server.model()["monitor"]["state"] == "poll failed")
    before = staleness()
    assert (price(server.port), staleness() > before) == (1, True)
    assert re.search(r"monitor: poll failed at .*\n.*500.*remote last reached: 20", command(server, "status"))
    site.remote.faults.clear()
    site.publish(write_onnx_linear, 2)
    server.next_live()


def test_the_status_answers_at_a_glance_and_a_rollback_outlasts_the_monitor(serve, site):
    monitor = site.follow("served")
    server = serve(site.home / "served", *ORT)
    site.publish(write_onnx_linear, 2)
    second = server.next_live()
    command(server, "rollback")
    monitor.kill()
    site.follow("served")
    assert price(server.port) == 1

    settle(server)
    site.publish(write_nan)
    server.expect("is rejected")
    text = command(server, "status")
    for line in (
        rf"^served: version {server.first_version} since 20.*, from .*served$",
        r"^  NOT THE FOLDER'S CONTENT: .* is rejected: output 'price' has NaN",
        rf"^  worker \d+: live {server.first_version} on cpu, onnxruntime",
        rf"^  monitor: .* at 20.*, following {site.remote.url}",
        rf"^  kept for a rollback: {second} \(rolled back\)$",
        r"^  history:$",
    ):
        assert re.search(line, text, re.MULTILINE), text
    (model,) = json.loads(command(server, "status", "--json"))["models"]
    assert (model["version"], model["problem"]["what"]) == (server.first_version, "is rejected")
    assert model["monitor"]["installed"]


def test_the_status_tells_that_no_server_watches_a_monitors_folder(serve, site):
    site.follow("filled")
    server = serve(write_onnx_linear(site.home / "elsewhere/a/model"), *ORT)
    assert "monitor: none has written to this folder" in command(server, "status")
    unwatched = run("serving.cli", "status", "--folder", "filled", cwd=site.home)
    assert unwatched.returncode == 1
    assert f"is watching {site.home}/filled" in unwatched.stderr
    assert f"port {server.port} serves {site.home}/elsewhere/a/model" in unwatched.stderr
    assert server.first_version in run("serving.cli", "status", "--folder", "elsewhere", cwd=site.home).stdout
