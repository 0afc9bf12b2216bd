"""Cases that need a server to themselves, and are too slow for `make test`."""

import zipfile

from tests.support.program import run
from tests.support.torchserve import OPEN, Client, TorchServer, archive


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
