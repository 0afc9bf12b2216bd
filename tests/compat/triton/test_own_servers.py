"""Cases that each need a server of their own, and so are too slow for `make test`."""

import shutil
import time

import pytest
from tritonclient import grpc, http
from tritonclient.utils import InferenceServerException

from tests.support import v2
from tests.support.models import paddle_model
from tests.support.program import Program, run
from tests.support.server import wait_until
from tests.support.triton import adder, infer, states, write_model, write_onnx_model
from tests.triton.conftest import repository as repository
from tests.triton.conftest import triton as triton
from tests.triton.test_repository_poll import CODE, CONFIG, POLL, ZEROS, answer, load, until_ready


def test_uploads_with_their_flag(triton, tmp_path):
    folder = write_onnx_model(tmp_path / "elsewhere", "m", adder(1))
    files = {"file:3/model.onnx": (folder / "1/model.onnx").read_bytes()}
    server = triton("--model-control-mode=explicit", "--allow-client-code")
    for module, url in ((http, server.http_url), (grpc, server.grpc_url)):
        with module.InferenceServerClient(url) as client:
            client.load_model("sent", config="{}", files=files)
            assert infer(server, "sent", x=ZEROS)[0] == "3"
            with pytest.raises(InferenceServerException, match="not inside the model's folder"):
                client.load_model("sent", config="{}", files={"file:../escaped": b""})
    assert not list(tmp_path.rglob("escaped"))


def test_one_bad_model_ends_the_start_unless_it_has_a_last_good_version(triton, repository):
    folder = write_onnx_model(repository, "m", adder(1))
    first = triton()
    assert first.call("POST", "/v2/repository/models/m/load")[0] == 503
    first.kill()
    write_model(repository, "m", None, {"2/model.onnx": b"junk"})
    again = triton(port=first.port)
    assert infer(again, "m", x=ZEROS)[0] == "1" and "SERVING IT INSTEAD" in again.log
    write_onnx_model(repository, "m", adder(2), version=2)
    (folder / "fluid_time_file").touch()  # counts in every mode
    wait_until(lambda: infer(again, "m", x=ZEROS)[0] == "2")
    write_model(repository, "m", None, {"3/model.onnx": b"junk"})
    fresh = triton(wait=False)
    assert fresh.wait() == 1
    assert "| UNAVAILABLE: ONNX Runtime cannot load 3/model.onnx" in fresh.log
    assert "failed to load 'm'" in fresh.log


def test_a_name_in_two_repositories_serves_from_neither(triton, repository, tmp_path):
    for root in (repository, tmp_path / "more"):
        write_onnx_model(root, "twin", adder(1))
    server = triton(f"--model-store={tmp_path / 'more'}", "--exit-on-error=0", "--strict-readiness=false")
    assert "UNAVAILABLE: it is in several repositories" in states(server, "twin")[""]
    assert server.call("GET", "/v2/health/ready")[0] == 200


def test_a_copy_must_rest_and_a_blank_repository_unloads_nothing(triton, repository):
    folder = write_model(repository, "m", CONFIG, {"1/weights": "1", "1/model.py": CODE})
    server = triton(*POLL, "--repository-settle-secs=1")
    with load(server, "m") as seen:
        write_model(repository, "m", None, {"1/__pycache__/a.pyc": "", "._1": "", "2/model.py": CODE})
        with (folder / "2/weights").open("wb", buffering=0) as weights:
            for digit in b"1234567":  # each part parses, and together they take longer than the rest needs
                weights.write(bytes([digit]))
                time.sleep(0.2)
        wait_until(lambda: ("2", 1234567) in seen)
        away = repository.rename(repository.with_name("away"))
        server.expect("cannot be read .* its models serve on")
        repository.mkdir()
        server.expect("is empty; its models serve on")
        write_onnx_model(away, "new", adder(0))
        (away / "m").rename(away / ".lost")
        (away / "m").symlink_to("unmounted")
        away.rename(repository)
        until_ready(server, "new", "1")
    assert seen == {("1", 1), ("2", 1234567)}
    assert server.log.count("is live") == 3 and "unloaded" not in server.log


def test_the_monitor_feeds_a_repository(triton, repository, tmp_path):
    release, remote = tmp_path / "release", tmp_path / "remote"
    remote.mkdir()

    def announce(version):
        write_onnx_model(release, "m", adder(version), version=version)
        shutil.make_archive(remote / "model", "tar", release)
        (remote / "fluid_time_file").write_text(str(version))

    server = triton("--model-control-mode=poll", "--repository-poll-secs=3600")
    announce(1)
    flags = ["--type=local", f"--remote_path={remote}", f"--local_path={repository}", "--interval=0.1"]
    monitor = Program("serving.monitor", flags, tmp_path)
    try:
        until_ready(server, "m", "1")
        with load(server, "m") as seen:
            announce(2)
            wait_until(lambda: ("2", 2) in seen)
        assert [entry["name"] for entry in server.call("POST", "/v2/repository/index")[1]] == ["m", "m"]
    finally:
        monitor.kill()
    assert (repository / "m").is_symlink()
    assert run("serving.cli", "rollback", "--port", server.port).returncode == 0
    assert answer(server, "m") == ("1", 1)


def test_lod_travels_as_a_tensor(serve):
    server = serve(paddle_model("lod"), "--name", "lod", "--engine", "paddle")
    assert [each["name"] for each in v2.send(server.port, v2.Call("/v2/models/lod")).json["inputs"]] == [
        "words",
        "words.lod",
    ]
    words = v2.given("words", "INT64", [[0], [25], [50]])
    reply = v2.send(server.port, v2.infer("lod", words, v2.given("words.lod", "INT32", [0, 1, 3])))
    assert (reply.data("pooled")[::4], reply.data("embedded.lod")) == ([0, 3], [0, 1, 3])
    assert (
        "must rise"
        in v2.send(server.port, v2.infer("lod", words, v2.given("words.lod", "INT32", [0, 9]))).json["error"]
    )
