"""Starting, stopping, restarting, and what is shut by default."""

import json
import re
import stat
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import grpc
import pytest

from serving.dialects.torchserve.settings import build_parser, read_settings, server_config
from serving.supervisor.admin import find_servers, send_command
from tests.support.program import PATIENCE, environment
from tests.support.torchserve import OPEN, Client, TorchServer, archive


def test_keys_and_the_model_api_are_required_by_default(tmp_path):
    archive(tmp_path / "store", "probe")
    with TorchServer(
        tmp_path, "--models", "probe.mar", "--gateways", 2, default_workers_per_model=1
    ) as server:
        key_file = tmp_path / "key_file.json"
        assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
        keys = {
            k: {"Authorization": f"Bearer {v['key']}"} for k, v in json.loads(key_file.read_text()).items()
        }
        for headers in ({}, keys["management"], keys["API"], {"Authorization": "Bearer é"}):
            reply = server.predict("probe", headers=headers)
            assert (reply.status, "--disable-token-auth" in reply.json()["message"]) == (400, True)
        assert "Authorization" not in server.predict("probe", do="headers", headers=keys["inference"]).json()
        assert server.manage("GET", "/models", headers=keys["inference"]).status == 400
        for method, url in (("POST", "/models?url=probe.mar"), ("DELETE", "/models/probe")):
            reply = server.manage(method, url, headers=keys["management"])
            assert (reply.status, "--enable-model-api" in reply.json()["message"]) == (405, True)

        def metadata(kind):
            return [("authorization", keys[kind]["Authorization"])]

        assert server.call("Predictions", metadata=metadata("inference"), model_name="probe")
        for method, kind in (
            ("StreamPredictions", "management"),
            ("ScaleWorker", "inference"),
            ("UnregisterModel", "management"),
        ):
            with pytest.raises(grpc.RpcError) as refused:
                server.call(method, metadata=metadata(kind), model_name="probe")
            assert refused.value.code() == grpc.StatusCode.PERMISSION_DENIED

        assert server.manage("GET", "/token?type=inference", headers=keys["management"]).status == 400
        renewed = server.manage("GET", "/token?type=inference", headers=keys["API"]).json()
        assert renewed == json.loads(key_file.read_text())["inference"]
        for _ in range(8):  # each gateway knows
            assert server.predict("probe", headers=keys["inference"]).status == 400
            assert (
                server.predict("probe", headers={"Authorization": f"Bearer {renewed['key']}"}).status == 200
            )


@contextmanager
def origin(folder, redirect_to=None):
    """Yields its URL, and the paths that it was asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if self.path != "/moved.mar":
                return super().do_GET()
            self.send_response(302)
            self.send_header("Location", redirect_to)
            return self.end_headers()

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{web.server_port}", asked
        web.shutdown()


def test_downloads_keep_to_allowed_urls(tmp_path):
    web = archive(tmp_path / "web", "probe").parent
    (web / "junk.mar").write_text("junk")
    with (
        origin(web) as (other, asked),
        origin(web, f"{other}/probe.mar") as (allowed, _),
        TorchServer(tmp_path, *OPEN, allowed_urls=f"{allowed}/.*") as server,
    ):
        refused = [f"{other}/probe.mar", f"{allowed}/moved.mar", f"file://{web}/probe.mar"]
        faulty = [f"{allowed}/missing.mar", f"{allowed}/junk.mar"]
        assert [server.manage("POST", f"/models?url={url}").status for url in refused + faulty] == [
            404
        ] * 3 + [400] * 2
        assert (asked, list(server.store.iterdir())) == ([], [])
        server.must("POST", f"/models?url={allowed}/probe.mar")
        assert server.predict("probe").status == 200
        assert server.manage("POST", f"/models?url={allowed}/probe.mar&model_name=b").status == 500
        server.must("DELETE", "/models/probe")
        assert list(server.store.iterdir()) == []
        server.must("POST", f"/models?url={allowed}/probe.mar")
        own = archive(server.store, "probe", version="2")
        server.must("DELETE", "/models/probe")
        assert own.exists()


def test_a_restart_keeps_what_calls_did_and_reads_the_config_afresh(tmp_path):
    def described(server):
        names = [model["modelName"] for model in server.must("GET", "/models")["models"]]
        found = {name: server.must("GET", f"/models/{name}")[0] for name in names}
        return {
            name: (each["modelVersion"], each["batchSize"], len(each["workers"]))
            for name, each in found.items()
        }

    def start(*flags, batch_size, **options):
        listed = json.dumps({"named": {"1.0": {"batchSize": batch_size, "minWorkers": 1}}})
        return TorchServer(tmp_path, *OPEN, "--models", "named=one.mar", *flags, models=listed, **options)

    named = archive(tmp_path / "store", "one")
    for version in "12":
        archive(tmp_path / "store", "called", version=version, file=f"{version}.mar")
    with start(batch_size=2) as server:
        server.must("POST", "/models?url=1.mar")
        server.must("POST", "/models?url=2.mar&batch_size=5&initial_workers=1")
        server.must("PUT", "/models/called/2/set-default")
    with start(batch_size=3, ports=server.ports) as server:
        assert described(server) == {"named": ("1.0", 3, 1), "called": ("2", 5, 1)}
    named.write_text("damaged")
    with start("--ncs", batch_size=3, ports=server.ports) as server:
        assert "SERVING IT INSTEAD" in server.log
        assert described(server) == {"named": ("1.0", 3, 1)}


def test_start_returns_once_it_serves_or_has_failed_and_stop_ends_it(tmp_path):
    client, log = Client(), tmp_path / "log"
    config = client.properties(
        tmp_path / "own.properties", model_store="store", default_workers_per_model=1, vmargs="-X"
    )
    archive(tmp_path / "store", "probe")
    archive(tmp_path / "store", "broken", "broken")

    def torchserve(*flags):
        with log.open("w") as output:  # the server keeps it open, so it cannot be a pipe
            variables = environment(
                {"TMPDIR": str(tmp_path), "XDG_STATE_HOME": str(tmp_path), "PWD": str(tmp_path)}
            )
            command = [sys.executable, "-m", "serving.cli", "torchserve", *flags]
            return subprocess.call(
                command, cwd=tmp_path, env=variables, stdout=output, stderr=output, timeout=PATIENCE
            )

    start = ("--start", "--ncs", "--dt", "--ts-config", config, "--models")
    try:
        assert torchserve(*start, "broken.mar") == 1
        assert "a_package_that_is_missing" in log.read_text()
        assert torchserve(*start, "all") == 0
        assert "not honoured: vmargs" in log.read_text()
        assert "Model server started, without broken" in log.read_text()
        assert (client.predict("probe").status, client.predict("broken").status) == (200, 503)
        assert client.send("inference", "GET", "/ping").status == 500
        assert torchserve(*start, "all") == 1
        assert torchserve("--stop") == 0
        assert not find_servers(port=client.ports["inference"])
    finally:
        for name in find_servers(port=client.ports["inference"]).values():
            send_command(name, "stop")


def test_less_usual_properties(tmp_path):
    archive(tmp_path / "store", "probe")
    entry = {"name": "Sizes", "unit": "B", "dimensions": ["Kind"]}
    (tmp_path / "metrics.yaml").write_text(json.dumps({"model_metrics": {"histogram": [entry]}}))
    ports = Client().ports
    properties = {
        "model_snapshot": json.dumps({"models": {"p": {"1.0": {"marName": "probe.mar", "minWorkers": 1}}}}),
        "decode_input_request": "false",
        "cors_allowed_origin": "*",
        "metrics_config": "metrics.yaml",
    }
    with TorchServer(
        tmp_path, *OPEN, ports=ports | {"management": ports["inference"]}, **properties
    ) as server:
        reply = server.predict("p", "[1]", "measure", {"Content-Type": "application/json"})
        assert reply.json()["data"]["body"][0] == "bytearray"
        assert reply.headers["Access-Control-Allow-Origin"] == "*"
        assert server.must("GET", "/models/p")[0]["loadedAtStartup"]
        page = server.send("metrics", "GET", "/metrics").body.decode()
        assert re.findall(r'Sizes_bucket.*le="(2.5|5.0)"} (.*)', page) == [("2.5", "0.0"), ("5.0", "1.0")]


def configure(*flags):
    return server_config(build_parser("torchserve").parse_args(["--model-store", ".", *flags]))


def test_the_order_in_which_properties_count(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [(each.host, each.port) for each in configure().listeners] == [
        ("127.0.0.1", port) for port in (8080, 8081, 8082, 7070, 7071)
    ]
    files = {
        "config.properties": "\ufeffjob_queue_size = 1\r\nload_models=a.mar,\\\r\n  模型=b.mar\r\n",
        "flagged": "job_queue_size=$$SIZE$$",
        "named": "job_queue_size=3\nenable_envvars_config=true",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("SIZE", "2")
    monkeypatch.setenv("TS_JOB_QUEUE_SIZE", "4")
    monkeypatch.setenv("TS_ALLOWED_URLS", ".*")
    usual = read_settings(configure())
    assert [(each.model_name, each.url) for each in usual.at_start] == [("", "a.mar"), ("模型", "b.mar")]
    assert usual.properties.job_queue_size == 1
    assert read_settings(configure("--ts-config", "flagged")).properties.job_queue_size == 2
    monkeypatch.setenv("TS_CONFIG_FILE", "named")
    properties = read_settings(configure("--ts-config", "flagged")).properties
    assert (properties.job_queue_size, properties.allowed_urls) == (4, "")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("inference_address=https://127.0.0.1:8443", "TLS"),
        ("enable_grpc_ssl=true", "TLS"),
        ("management_address=unix:/tmp/x", "http://HOST:PORT"),
        ("job_queue_size=many", "job_queue_size"),
        ("allowed_urls=(", "regular expression"),
    ],
)
def test_what_cannot_be_honoured_refuses_to_start(tmp_path, line, complaint):
    (config := tmp_path / "config").write_text(line)
    with pytest.raises(ValueError, match=complaint):
        configure("--ts-config", str(config))
