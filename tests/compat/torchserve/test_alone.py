"""Cases that need a server to themselves, and are too slow for `make test`."""

import zipfile

from tests.support.program import run
from tests.support.server import wait_until
from tests.support.torchserve import OPEN, Client, TorchServer, archive

GATED = """
import os, pathlib, time

def handle(data, context):
    if data:
        os.kill(os.getpid(), 9)
    while pathlib.Path(os.environ["GATE"]).read_text() == "shut":
        time.sleep(0.01)
"""


def test_requirements_are_installed_for_their_model(tmp_path):
    with zipfile.ZipFile(wheel := tmp_path / "own-1-py3-none-any.whl", "w") as package:
        package.writestr("own.py", "ANSWER = 42")
        package.writestr("own-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: own\nVersion: 1\n")
        package.writestr("own-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        package.writestr("own-1.dist-info/RECORD", "")
    (needs := tmp_path / "needs.txt").write_text(f"--no-index\n./{wheel.name}\n")
    (handler := tmp_path / "h.py").write_text("import own\n\nhandle = lambda data, context: [own.ANSWER]\n")
    archive(tmp_path / "store", "m", handler, requirements_file=str(needs), extra_files=str(wheel))
    properties = {"install_py_dep_per_model": "true", "default_workers_per_model": 1}
    with TorchServer(tmp_path, *OPEN, "--models", "all", **properties) as server:
        assert server.send("inference", "POST", "/invocations").json() == 42


def test_a_key_file_that_cannot_be_written_is_explained(tmp_path):
    (tmp_path / "key_file.json").mkdir()
    Client().properties(tmp_path / "config.properties", model_store=".")
    result = run(
        "serving.cli", "torchserve", "--foreground", cwd=tmp_path, env={"XDG_STATE_HOME": str(tmp_path)}
    )
    assert (result.returncode, "--disable-token-auth" in result.stderr) == (1, True), result.stderr
    assert not list(tmp_path.glob(".key_file*"))


def test_ping_fails_only_when_a_worker_cannot_come_back(tmp_path):
    def ping():
        return server.send("inference", "GET", "/ping").status

    (handler := tmp_path / "gated.py").write_text(GATED)
    (gate := tmp_path / "gate").write_text("open")
    archive(tmp_path / "store", "m", handler)
    options = {"env": {"GATE": str(gate)}, "default_workers_per_model": 1}
    with TorchServer(tmp_path, *OPEN, "--models", "all", **options) as server:
        gate.write_text("shut")
        assert server.predict("m").status == 507
        wait_until(lambda: server.workers("loading"))
        server.must("GET", "/models/m")  # which also renews the verdict
        assert (ping(), server.send("inference", "GET", "/v2/health/ready").status) == (200, 503)
        gate.unlink()
        wait_until(lambda: ping() == 500)
        gate.write_text("open")
        wait_until(lambda: server.workers() and ping() == 200)


def test_a_version_that_failed_at_the_start_keeps_no_other_from_leaving(tmp_path):
    for version, handler in {"1": "probe", "2": "probe", "3": "broken"}.items():
        archive(tmp_path / "store", "m", handler, version, file=f"{version}.mar")
    with TorchServer(tmp_path, *OPEN, "--models", "all", default_workers_per_model=1) as server:
        with server.under_load("m", 1) as seen:
            server.must("DELETE", "/models/m/2")
            assert server.predict("m/2").status == 404
        assert set(seen) == {(200, "1")}
        archive(server.store, "m", version="3", file="3.mar")
        wait_until(lambda: server.predict("m/3").status == 200)
