"""The start, and the load and unload calls."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tritonclient import grpc, http
from tritonclient.utils import InferenceServerException

from tests.support.server import wait_until
from tests.support.triton import TritonServer, adder, infer, states, write_model, write_onnx_model

EXPLICIT = "--model-control-mode=explicit"
ZEROS = np.zeros((1, 2), np.float32)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("control")
    for name in ("first", "spare", "tuned", "guarded"):
        write_onnx_model(home / "models", name, adder(1))
    write_model(home / "models", "guarded", None, {"1/model.py": "raise SystemExit", "secret.txt": "x"})
    with TritonServer(home / "models", home, EXPLICIT, "--load-model=first") as running:
        running.models = home / "models"
        yield running.wait_until_started()


def load(server, name, **parameters):
    return server.call("POST", f"/v2/repository/models/{name}/load", {"parameters": parameters})


def test_models_load_and_unload_on_call(server):
    assert (states(server, "first"), states(server, "spare")) == ({"1": "READY"}, {"": ""})
    with grpc.InferenceServerClient(server.grpc_url) as client:
        client.load_model("spare")
        assert infer(server, "spare", x=ZEROS)[1]["y"].tolist() == [[1, 1]]
        write_onnx_model(server.models, "spare", "(int32[N] a) => (int32[N] b) { b = Neg(a) }", version=2)
        client.load_model("spare")  # an operator may change the signature
        label, outputs = infer(server, "spare", a=np.array([[3]], np.int32))
        assert (label, outputs["b"].tolist()) == ("2", [[-3]])
        client.unload_model("spare")
        client.unload_model("unknown")
        assert not client.is_model_ready("spare") and client.is_server_ready()
    wait_until(lambda: states(server, "spare") == dict.fromkeys("12", "UNAVAILABLE: unloaded"))
    _, ready = server.call("POST", "/v2/repository/index", {"ready": True})
    assert "spare" not in [entry["name"] for entry in ready]


def test_calls_that_cross_end_in_a_sound_state(server):
    write_onnx_model(server.models, "crossed", adder(1))

    def call(turn):
        if turn % 3 == 1:
            return server.call("POST", "/v2/repository/models/crossed/unload")[0]
        return load(server, "crossed", **({"config": "{}"} if turn % 3 else {}))[0]

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(call, range(24))) <= {200, 503}
    assert load(server, "crossed")[0] == 200
    assert infer(server, "crossed", x=ZEROS)[1]["y"].tolist() == [[1, 1]]
    assert server.call("GET", "/v2/health/ready")[0] == 200 and "Traceback" not in server.log


def test_a_failed_load_says_why_and_spoils_readiness_until_it_is_unloaded(server):
    write_model(server.models, "broken", None, {"1/model.onnx": b"junk"})
    status, reply = load(server, "broken")
    assert status == 400 and "failed to load 'broken': ONNX Runtime cannot load" in reply["error"]
    assert server.call("GET", "/v2/health/ready")[0] == 400
    server.call("POST", "/v2/repository/models/broken/unload")
    assert server.call("GET", "/v2/health/ready")[0] == 200
    for name in ("unknown", "..%2Fmodels%2Ffirst"):
        assert load(server, name)[0] == 404


def test_a_config_in_the_call_holds_until_the_next_load(server):
    with http.InferenceServerClient(server.http_url) as client:
        client.load_model("tuned", config='{"max_batch_size": "16"}')
        assert client.get_model_config("tuned")["max_batch_size"] == 16
        assert infer(server, "tuned", x=np.zeros((16, 2), np.float32))[1]["y"].sum() == 32
        for config in ("{", '{"input": [{"name": "z"}]}'):
            with pytest.raises(InferenceServerException, match="failed to load"):
                client.load_model("tuned", config=config)
            assert client.get_model_config("tuned")["max_batch_size"] == 16
        client.load_model("tuned")
        assert client.get_model_config("tuned")["max_batch_size"] == 4
    assert not list((server.state / "scratch").glob("load-*"))


@pytest.mark.parametrize(
    "config",
    [
        {"backend": "python"},
        {"default_model_filename": "model.py"},
        {"parameters": {"EXECUTION_ENV_PATH": {"string_value": "env.tar.gz"}}},
        {"output": [{"name": "y", "label_filename": "secret.txt"}]},
        {"model_warmup": [{"inputs": {"x": {"input_data_file": "../secret.txt"}}}]},
        {"sequence_batching": {"state": [{"initial_state": [{"data_file": "../secret.txt"}]}]}},
    ],
)
def test_a_config_in_the_call_names_no_code_and_no_file(server, config):
    status, reply = load(server, "guarded", config=json.dumps(config))
    assert status == 503 and "without --allow-client-code" in reply["error"]
    assert states(server, "guarded") == {"": ""}


def test_uploads_need_their_flag(server):
    files = {"file:3/model.onnx": (server.models / "first/1/model.onnx").read_bytes()}
    refusal = pytest.raises(InferenceServerException, match="without --allow-client-code")
    with http.InferenceServerClient(server.http_url) as client, refusal:
        client.load_model("sent", config="{}", files=files)
