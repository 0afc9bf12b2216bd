"""Each printed curl call is run by a shell, against a real server."""

import importlib.util
import json
import shlex
import shutil
import subprocess

import pytest

from tests.support.models import LINEAR_BIAS, LINEAR_WEIGHTS, paddle_model
from tests.support.onnx_models import write_onnx, write_onnx_linear
from tests.support.program import PATIENCE, environment, run
from tests.support.server import AnyServer, free_port
from tests.support.triton import write_python_model
from tests.tools.conftest import ODD_INPUT, ODD_NAME

needs_torchserve = pytest.mark.skipif(
    not importlib.util.find_spec("ts"), reason="run `make setup-torchserve`"
)


def inspect(path, port: int = 1, status: int = 0) -> dict[str, dict]:
    done = run("serving.cli", "inspect", path, "--json", "--url", f"http://127.0.0.1:{port}")
    assert done.returncode == status, done.stdout + done.stderr
    return {model["name"]: model for model in json.loads(done.stdout)["models"]}


def shell(line: str, folder) -> str:
    done = subprocess.run(
        ["sh", "-c", line], cwd=folder, env=environment(), capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stderr
    assert not (folder / "made").exists()
    return done.stdout


def outputs(line: str, folder) -> dict[str, list]:
    return {output["name"]: output["data"] for output in json.loads(shell(line, folder))["outputs"]}


def test_the_printed_commands_serve_and_call_a_folder(tmp_path):
    folder, port = write_onnx_linear(tmp_path / ODD_NAME), free_port()
    lines = run("serving.cli", "inspect", folder, "--url", f"http://127.0.0.1:{port}").stdout.splitlines()
    assert lines[0] == f"{ODD_NAME} (onnx)"
    assert [line.split(None, 3) for line in lines[1:3]] == [
        ["input", "x", "float32", "[-1, 13]"],
        ["output", "price", "float32", "[-1, 1]"],
    ]
    _, *flags = shlex.split(lines[-3])
    with AnyServer("serving.cli", [*flags, "--host=127.0.0.1", f"--port={port}"], tmp_path, port) as server:
        server.next_live()
        assert outputs(lines[-1], tmp_path) == {"price": [pytest.approx(LINEAR_WEIGHTS.sum() + LINEAR_BIAS)]}


def test_every_kind_of_model_in_a_repository(triton, tmp_path):
    models = inspect(triton.repository, triton.port)
    calls = {name: model["curl"] for name, model in models.items()}
    assert {name for name, model in models.items() if model["was_run"]} == {ODD_NAME, "open", "half"}
    assert outputs(calls[ODD_NAME], tmp_path) == {"y": [2, 2]}
    assert outputs(calls["both"], tmp_path) == {"out": [2, 2]}
    assert outputs(calls["open"], tmp_path) == {"y": [0] * 3 * 64 * 64}
    assert len(calls["open"]) < 400
    assert outputs(calls["total"], tmp_path) == {"total": [1]}
    assert list(outputs(calls["info"], tmp_path)) == ["seen"]
    assert models["moody"]["inputs"][0]["name"] == ODD_INPUT
    assert outputs(calls["moody"], tmp_path) == {"n": [1]}
    assert json.loads(shell(calls["repeat"], tmp_path).removeprefix("data: "))["value"] == 1
    shell(calls["half"], tmp_path)
    assert (tmp_path / "reply.bin").read_bytes().endswith(b'"binary_data_size":4}}]}\0\0\0\0')


def test_users_code_is_not_run_and_a_broken_model_hides_no_other(tmp_path):
    code = f"open({str(tmp_path / 'made')!r}, 'w')"
    write_python_model(tmp_path / "models", "silent", None, code)
    write_python_model(tmp_path / "models", "broken", "input { \x1b[2J", code)
    models = inspect(tmp_path / "models", status=1)
    assert models["silent"]["inputs"] is None
    assert models["silent"]["curl"] == "curl http://127.0.0.1:1/v2/models/silent"
    assert "config.pbtxt cannot be parsed" in models["broken"]["problem"]
    assert "--load-model=silent" in inspect(tmp_path / "models/silent")["silent"]["serve"]
    assert not (tmp_path / "made").exists()


def test_sizes_come_from_an_example_when_no_guess_works(tmp_path):
    graph = """(float[N,W] x) => (float[1,7] y) {
        seven = Constant<value = int64[2] {1, 7}>()
        y = Reshape(x, seven)
    }"""
    folder = write_onnx(tmp_path / "picky", graph)
    picky = inspect(folder)["picky"]
    assert not picky["was_run"]
    assert picky["notes"][0].startswith("No request was found that it answers")
    (folder / "hotserve_examples").mkdir()
    (folder / "hotserve_examples/one.json").write_text('{"inputs": {"x": [[1, 2, 3, 4, 5, 6, 7]]}}')
    picky = inspect(folder / "model.onnx")["picky"]
    assert picky["was_run"]
    assert '"shape": [1, 7], "data": [1.0, 2.0, 3.0' in picky["curl"]


def test_what_is_no_model_gets_a_reason(tmp_path):
    done = run("serving.cli", "inspect", tmp_path / "absent")
    assert (done.returncode, done.stderr) == (
        1,
        f"hotserve inspect: {tmp_path}/absent: No such file or directory\n",
    )
    assert "no model in the folder" in run("serving.cli", "inspect", tmp_path).stderr
    (tmp_path / "cut.mar").write_bytes(b"PK\3\4")
    assert inspect(tmp_path / "cut.mar", status=1)["cut.mar"]["problem"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lod", "detector"])
def test_paddle_models_with_lod_and_with_several_inputs(name, serve, tmp_path):
    server = serve(shutil.copytree(paddle_model(name), tmp_path / name))
    model = inspect(tmp_path / name, server.port)[name]
    assert model["was_run"]
    assert model["inputs"][0]["lod"] == (name == "lod")
    assert set(outputs(model["curl"], tmp_path)) >= {output["name"] for output in model["outputs"]}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["trace", "export"])
def test_torch_models(how, serve, tmp_path):
    pytest.importorskip("torch")
    from tests.support.torch_models import Residual, eager, noise, save

    (folder := tmp_path / "net").mkdir()
    save(folder, Residual(), how, noise(2, 3, 8, 8))
    server = serve(folder)
    side = 8 if how == "export" else 224  # TorchScript declares no shape, so the usual ones are tried
    (scores,) = outputs(inspect(folder, server.port)["net"]["curl"], tmp_path).values()
    assert scores == pytest.approx(eager(Residual(), noise(1, 3, side, side) * 0)[0], abs=1e-4)


@needs_torchserve
def test_an_archive_can_be_called_and_measured(tmp_path):
    from tests.support.torchserve import TorchServer, archive

    (tmp_path / "mine.py").write_text("def handle(data, _):\n    return data and [len(data[0]['body'])]\n")
    made = archive(tmp_path / "store", "length", tmp_path / "mine.py", "2.0")
    _, _, *flags = shlex.split(inspect(made)["length"]["serve"])
    with TorchServer(tmp_path, *flags, default_workers_per_model=1) as server:
        model = inspect(made, server.port)["length"]
        assert model["kind"] == "TorchServe archive, version 2.0"
        (tmp_path / "input").write_text("seven!!")
        assert shell(model["curl"], tmp_path) == "7"
        brief = ["--concurrency", "2", "--seconds", "0.3", "--warmup", "0", "--json"]
        done = run(
            "serving.cli", "bench", "length", "--port", server.port, "--payload", tmp_path / "input", *brief
        )
    (point,) = json.loads(done.stdout)["results"]
    assert (done.returncode, point["failed"]) == (0, 0)
    assert point["requests"] > 0
