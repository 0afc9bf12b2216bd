"""Registering, scaling and replacing models."""

import json
import shutil
import zipfile
from urllib.parse import quote

import grpc
import pytest

from tests.support.program import run
from tests.support.server import wait_until
from tests.support.torchserve import HANDLERS, archive


def describe(server, model):
    return server.must("GET", f"/models/{model}")[0]


def version_of(server, model):
    return server.predict(model, do="version").body.decode()


@pytest.mark.parametrize("form", ["default", "tgz", "no-archive"])
def test_each_form_of_archive_gets_a_worker_on_its_first_request(server, form):
    made = archive(server.store, form, archive_format=form)
    assert "0 initial workers" in server.must("POST", f"/models?url={made.name}")["status"]
    assert describe(server, form)["workers"] == []
    assert version_of(server, form) == "1.0"
    assert [worker["status"] for worker in describe(server, form)["workers"]] == ["READY"]
    server.must("DELETE", f"/models/{form}")
    assert (server.predict(form).status, made.exists()) == (404, True)


def test_scaling(server):
    server.must("POST", "/models?url=probe.mar&model_name=scaled&initial_workers=1")
    server.must("PUT", "/models/scaled?min_worker=2&synchronous=true")
    assert [worker["status"] for worker in describe(server, "scaled")["workers"]] == ["READY"] * 2
    server.must("PUT", "/models/scaled?min_worker=0&synchronous=true")
    assert server.predict("scaled").json()["message"].startswith('Model "scaled" has no worker')
    assert server.manage("PUT", "/models/scaled").status == 202
    assert version_of(server, "scaled") == "1.0"


def test_an_import_error_is_reported_as_itself(server):
    archive(server.store, "broken", "broken")
    reply = server.manage("POST", "/models?url=broken.mar&initial_workers=1")
    assert reply.status == 500
    assert "No module named 'a_package_that_is_missing'" in reply.json()["message"]
    assert 'broken.mar/broken.py", line 1' in reply.json()["message"]
    archive(server.store, "broken")
    server.must("POST", "/models?url=broken.mar&initial_workers=1")


@pytest.mark.parametrize(
    ("members", "complaint"),
    [
        ({"../escaped.py": ""}, "escapes"),
        ({"a.py": ""}, "name is not defined"),
        ({"MAR-INF/MANIFEST.json": "{"}, "Failed to parse"),
        ({"MAR-INF/MANIFEST.json": {"configFile": "../settings.json"}}, "which the archive lacks"),
        ({"MAR-INF/MANIFEST.json": {"configFile": "c.yaml"}, "c.yaml": "batchSize: many"}, "batchSize"),
        ({"MAR-INF/MANIFEST.json": {"configFile": "c.yaml"}, "c.yaml": "parallelType: tp"}, "parallelType"),
    ],
)
def test_a_faulty_archive_is_refused_and_leaves_nothing(server, members, complaint):
    with zipfile.ZipFile(server.store / "faulty.mar", "w") as mar:
        for name, content in members.items():
            model = (
                {"model": {"modelName": "m", "handler": "h", **content}}
                if isinstance(content, dict)
                else None
            )
            mar.writestr(name, json.dumps(model) if model else content)
    before = set((server.state / "torchserve/archives").iterdir())
    reply = server.manage("POST", "/models?url=faulty.mar")
    assert (reply.status, complaint in reply.json()["message"]) == (400, True), reply.body
    assert set((server.state / "torchserve/archives").iterdir()) == before


def test_only_the_store_is_allowed_at_first(server):
    outside = shutil.copy(server.store / "probe.mar", server.store.parent / "outside.mar")
    for url in ("../outside.mar", "/".join(map(str, [server.store, "%252e%252e", "outside.mar"])), outside):
        assert server.manage("POST", f"/models?url={quote(str(url))}&model_name=o").status == 404
    reply = server.manage("POST", f"/models?url={quote(outside.as_uri())}&model_name=o")
    assert (reply.status, "allowed_urls" in reply.json()["message"]) == (404, True)


def test_rounds_of_register_set_default_and_unregister_lose_no_request(server):
    server.must("POST", f"/models?url={archive(server.store, 'rolling', version='0', file='r0.mar').name}")
    with server.under_load("rolling") as seen:
        for number in range(1, 4):
            archive(server.store, "rolling", version=str(number), file=f"r{number}.mar")
            server.must("POST", f"/models?url=r{number}.mar")
            server.must("PUT", f"/models/rolling/{number}/set-default")
            server.must("DELETE", f"/models/rolling/{number - 1}")
            assert version_of(server, "rolling") == str(number)
    assert {status for status, _ in seen} == {200}


def test_a_changed_archive_is_vetted_and_swapped(server, tmp_path):
    mar = archive(server.store, "live")
    server.must("POST", "/models?url=live.mar&initial_workers=1")
    unfit = tmp_path / "unfit.py"
    unfit.write_text("def handle(data, context):\n    return data and 1 / 0\n")
    with server.under_load("live", 1) as seen:
        mar.write_bytes(mar.read_bytes()[:200])
        wait_until(lambda: "truncated" in describe(server, "live").get("problem", ""))
        archive(server.store, "live", unfit, "1.1")
        wait_until(
            lambda: "fails a request that the live version ran" in describe(server, "live").get("problem", "")
        )
        archive(server.store, "live", version="2.0")
        wait_until(lambda: describe(server, "live")["modelVersion"] == "2.0")
        assert (version_of(server, "live/2.0"), server.predict("live/1.0").status) == ("2.0", 404)
        rollback = run("serving.cli", "rollback", "--port", server.port, "--name", "live")
        assert rollback.returncode == 0, rollback.stderr
        assert version_of(server, "live") == describe(server, "live")["modelVersion"] == "1.0"
    assert set(seen) == {(200, "1.0"), (200, "2.0")}


def test_an_archive_from_the_monitor_is_swapped(server, tmp_path):
    def release(version):
        archive(tmp_path / "remote", "followed", version=version)
        (tmp_path / "remote/fluid_time_file").write_text(version)
        flags = ["--remote_path", tmp_path / "remote", "--remote_model_name", "followed.mar", "--once"]
        result = run("serving.monitor", *flags, "--local_path", server.store, cwd=tmp_path)
        assert result.returncode == 0, result.stderr

    release("1")
    server.must("POST", "/models?url=followed.mar")
    assert version_of(server, "followed") == "1"
    release("2")
    wait_until(lambda: version_of(server, "followed") == "2")


def test_management_over_grpc(server):
    archive(server.store, "remote", HANDLERS / "probe.py")
    server.call("RegisterModel", url="remote.mar", batch_size=4, max_batch_delay=1)
    server.call("ScaleWorker", model_name="remote", min_worker=1, synchronous=True)
    (described,) = json.loads(server.call("DescribeModel", model_name="remote", customized=True)[0].msg)
    assert (described["batchSize"], described["customizedMetadata"]) == (4, {"own": 1})
    assert {"modelName": "remote", "modelUrl": "remote.mar"} in json.loads(server.call("ListModels")[0].msg)[
        "models"
    ]
    assert server.call("UnregisterModel", model_name="remote")[0].msg == 'Model "remote" unregistered'
    with pytest.raises(grpc.RpcError) as failed:
        server.call("SetDefault", model_name="remote", model_version="1.0")
    assert failed.value.code() == grpc.StatusCode.NOT_FOUND


def test_a_version_that_cannot_load_says_why_and_never_becomes_the_default(server):
    for version, handler in {"1": "probe", "2": "broken"}.items():
        archive(server.store, "mended", handler, version, file=f"mended{version}.mar")
        server.must("POST", f"/models?url=mended{version}.mar")
    assert version_of(server, "mended") == "1"
    assert server.manage("PUT", "/models/mended/2/set-default").status == 500
    assert (version_of(server, "mended"), server.predict("mended/2").status) == ("1", 503)
    assert "a_package_that_is_missing" in describe(server, "mended/2")["problem"]
    archive(server.store, "mended", version="2", file="mended2.mar")
    wait_until(lambda: version_of(server, "mended/2") == "2")


def test_a_config_in_utf_16_is_read_and_a_misspelt_device_is_refused(server):
    model = {"modelName": "wide", "handler": "h", "configFile": "c.yaml"}
    with zipfile.ZipFile(server.store / "wide.mar", "w") as mar:
        mar.writestr("MAR-INF/MANIFEST.json", json.dumps({"model": model}))
        mar.writestr("c.yaml", "batchSize: 3\r\ndeviceType: CPU.\r\n".encode("utf-16"))
    assert "deviceType" in server.manage("POST", "/models?url=wide.mar").json()["message"]
