"""Every tensor backend, on one server."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from tritonclient.http import InferRequestedOutput
from tritonclient.utils import InferenceServerException

from serving.engines.openvino_import import ov
from tests.support.models import LINEAR_BIAS, LINEAR_WEIGHTS, paddle_model
from tests.support.triton import TritonServer, adder, infer, states, write_model, write_onnx_model

torch = pytest.importorskip("torch")

TENSORFLOW = Path(__file__).parent / "tensorflow"
ROWS = np.array([[1, 2], [3, 4]], np.float32)

CLASSIFIER = """(float[N,3,4,4] image) => (float[N,3,1,1] scores) { scores = GlobalAveragePool(image) }"""
CLASSIFIER_CONFIG = """
    platform: "onnxruntime_onnx"
    max_batch_size: 0
    input { name: "image" data_type: TYPE_FP32 format: FORMAT_NCHW dims: [3, 4, 4]
            reshape { shape: [1, 3, 4, 4] } }
    output { name: "scores" data_type: TYPE_FP32 dims: [3] reshape { shape: [1, 3, 1, 1] }
             label_filename: "labels.txt" }
    instance_group { kind: KIND_GPU }
"""
TORCH_CONFIG = """
    platform: "pytorch_libtorch"
    max_batch_size: 4
    input [{ name: "INPUT__1" data_type: TYPE_FP32 dims: 2 },
           { name: "INPUT__0" data_type: TYPE_FP32 dims: 2 }]
    output [{ name: "SUM__1" data_type: TYPE_FP32 dims: 2 }, { name: "LESS__0" data_type: TYPE_FP32 dims: 2 }]
"""


class Pair(torch.nn.Module):
    def forward(self, first, second: torch.Tensor | None = None):
        assert second is not None
        return first - second, first + second


class Listed(torch.nn.Module):
    def forward(self, first, second):
        return [first + sign * second for sign in range(-1, 2, 2)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("backends")
    models = home / "模型 库"
    write_onnx_model(models, "bare", adder(1))
    write_onnx_model(models, "classifier", CLASSIFIER, CLASSIFIER_CONFIG)
    write_model(models, "classifier", None, {"labels.txt": "\ufeffred\r\n绿\r\nblue\r\n".encode()})
    for name, module in (("pair", Pair()), ("listed", Listed())):
        (write_model(models, name, TORCH_CONFIG) / "1").mkdir()
        torch.jit.script(module).save(models / name / "1/model.pt")
    ov.save_model(ov.Core().read_model(models / "bare/1/model.onnx"), models / "ir/1/model.xml", False)
    write_model(models, "graphdef", None, {"1/model.graphdef": (TENSORFLOW / "model.graphdef").read_bytes()})
    shutil.copytree(TENSORFLOW / "model.savedmodel", models / "saved/1/model.savedmodel")
    linear = paddle_model("linear_pdmodel")
    weights = {f"1/model{path.suffix}": path.read_bytes() for path in linear.glob("*.pd*")}
    write_model(models, "paddle", 'backend: "paddle"', weights)
    write_model(models, "plan", 'platform: "tensorrt_plan"', {"1/model.plan": b"?"})
    write_model(models, "forest", 'backend: "fil"', {"1/xgboost.json": b"{}"})
    write_model(models, "cut", None, {"1/model.onnx": (models / "bare/1/model.onnx").read_bytes()[:40]})
    with TritonServer(models, home, "--exit-on-error=false") as running:
        yield running.wait_until_started()


@pytest.mark.parametrize("model", ["bare", "ir"])
def test_a_graph_needs_no_config(server, model):
    assert infer(server, model, x=ROWS)[1]["y"].tolist() == (ROWS + 1).tolist()
    _, config = server.call("GET", f"/v2/models/{model}/config")
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (4, [2])
    assert config["dynamic_batching"]["preferred_batch_size"] == [4]


def test_a_classifier_answers_as_image_client_asks(server):
    _, config = server.call("GET", "/v2/models/classifier/config")
    assert config["input"][0]["format"] == "FORMAT_NCHW"
    image = np.ones((3, 4, 4), np.float32) * np.array([0.25, 0.5, -1], np.float32)[:, None, None]
    best = {"outputs": [InferRequestedOutput("scores", class_count=3)]}
    _, outputs = infer(server, "classifier", options=best, image=image)
    lines = [line.decode() for line in outputs["scores"]]
    assert lines == ["0.500000:1:绿", "0.250000:0:red", "-1.000000:2:blue"]


@pytest.mark.parametrize("model", ["pair", "listed"])
def test_pytorch_names_give_positions(server, model):
    _, outputs = infer(server, model, INPUT__0=ROWS * 10, INPUT__1=ROWS)
    assert outputs["LESS__0"].tolist() == (ROWS * 9).tolist()
    assert outputs["SUM__1"].tolist() == (ROWS * 11).tolist()


def test_a_tensorflow_graphdef_runs(server):
    values = np.arange(32, dtype=np.int32).reshape(2, 16)
    _, outputs = infer(server, "graphdef", INPUT0=values * 3, INPUT1=values)
    assert (outputs["OUTPUT0"] == values * 4).all() and (outputs["OUTPUT1"] == values * 2).all()
    assert server.call("GET", "/v2/models/graphdef")[1]["platform"] == "tensorflow_graphdef"


def test_a_saved_model_runs_and_never_cuts_an_integer(server):
    _, outputs = infer(server, "saved", features=ROWS, offset=np.array([[100], [200]]))
    assert outputs["scores"].tolist() == [[109, 112, 115], [219, 226, 233]]
    with pytest.raises(InferenceServerException, match="beyond 32 bits"):
        infer(server, "saved", features=ROWS, offset=np.array([[2**40], [0]]))


def test_a_paddle_model_runs(server):
    x = np.arange(26, dtype=np.float32).reshape(2, 13)
    (price,) = infer(server, "paddle", x=x)[1].values()
    np.testing.assert_allclose(price, x @ LINEAR_WEIGHTS + LINEAR_BIAS, rtol=1e-5)


def test_other_backends_are_unavailable_by_name(server):
    assert "UNAVAILABLE: the backend 'tensorrt' is not supported" in states(server, "plan")["1"]
    assert "UNAVAILABLE: the backend 'fil' is not supported" in states(server, "forest")["1"]
    assert "UNAVAILABLE: ONNX Runtime cannot load 1/model.onnx" in states(server, "cut")["1"]
    assert server.call("GET", "/v2/health/ready")[0] == 400


def test_the_start_shows_a_table(server):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in server.lines if "  | " in line]
    assert rows[0] == ["Model", "Version", "Status"] and len(rows) == 12
    assert ["classifier", "1", "READY"] in rows
    assert any(row[0] == "forest" and row[2].startswith("UNAVAILABLE: the backend 'fil'") for row in rows)
    assert "KIND_GPU runs on the CPU, by --device cpu" in server.log
