"""A Paddle folder through the v2 protocol, and a repository through GeneralModelService."""

import zlib

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http

from tests.support.clients import TRANSPORTS, Refused, predict
from tests.support.models import LINEAR_BIAS, LINEAR_WEIGHTS, paddle_model
from tests.support.server import Server
from tests.support.triton import TritonServer
from tests.support.v2 import Call, send
from tests.support.wire_models import tensor, write_addsub, write_model

ONES = np.ones((1, 4), "int32")


def test_a_paddle_folder_answers_v2_calls(serve):
    server: Server = serve(paddle_model("linear_pdmodel"), "--name", "房价", "--engine", "paddle")
    rows = np.arange(26, dtype="float32").reshape(2, 13)
    for stock in (tritonclient.http, tritonclient.grpc):
        with stock.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
            assert client.is_server_ready() and client.is_model_ready("房价", "1")
            tensor = stock.InferInput("x", [2, 13], "FP32").set_data_from_numpy(rows)
            prices = client.infer("房价", [tensor], "1", [stock.InferRequestedOutput("price")]).as_numpy(
                "price"
            )
        np.testing.assert_allclose(prices, rows @ LINEAR_WEIGHTS + LINEAR_BIAS, rtol=1e-5, strict=True)
    model = "/v2/models/%E6%88%BF%E4%BB%B7"
    assert send(server.port, Call(model)).json["inputs"] == [
        {"name": "x", "datatype": "FP32", "shape": [-1, 13]}
    ]
    assert send(server.port, Call(f"{model}/config")).json["output"][0]["dims"] == [1]
    assert send(server.port, Call(f"{model}/stats")).json["model_stats"][0]["inference_count"] == 4
    assert send(server.port, Call(f"{model}/generate", {"x": [0] * 13})).json["price"] == LINEAR_BIAS
    assert send(server.port, Call(f"{model}/versions/2")).status == 404
    assert send(server.port, Call("/v2/repository/index", b"")).json == [
        {"name": "房价", "version": "1", "state": "READY"}
    ]
    assert send(server.port, Call("/v2/repository/models/x/unload", b"")).status == 501
    deflated = Call("/GeneralModelService/inference", zlib.compress(b"{}"), {"Content-Encoding": "deflate"})
    assert send(server.port, deflated).body == b"Content-Encoding must be gzip or identity\n"


@pytest.fixture(scope="module")
def repository_server(tmp_path_factory):
    home = tmp_path_factory.mktemp("any")
    write_addsub(home / "models")
    config = tensor("input", "x", "INT32", "-1") + tensor("output", "y", "INT32", "1")
    silent = "request.get_response_sender().send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)"
    write_model(home / "models", "silent", config + "model_transaction_policy { decoupled: true }", silent)
    with TritonServer(home / "models", home, "--model-control-mode=explicit", "--load-model=*") as started:
        yield started.wait_until_started()


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_an_input_names_its_model(repository_server, transport):
    port = repository_server.grpc_port if transport == "grpc" else repository_server.port
    latest = predict(port, {"addsub/a": ONES, "addsub/b": ONES[0]}, transport=transport)
    assert (latest["sum"].tolist(), latest["difference"].tolist()) == ([[102] * 4], [[0] * 4])
    first = predict(port, {"a": ONES, "addsub@1/b": ONES}, ["sum"], transport)
    assert {name: array.tolist() for name, array in first.outputs.items()} == {"sum": [[2] * 4]}
    with pytest.raises(Refused, match="MODEL/INPUT"):
        predict(port, {"a": ONES, "b": ONES}, transport=transport)
    with pytest.raises(Refused, match="one set of tensors"):
        predict(port, {"silent/x": ONES[0]}, transport=transport)


def test_the_only_model_needs_no_name(repository_server):
    port = repository_server.port
    assert send(port, Call("/v2/repository/models/silent/unload", b"")).status == 200
    try:
        assert predict(port, {"a": ONES, "b": ONES})["sum"].tolist() == [[102] * 4]
    finally:
        send(port, Call("/v2/repository/models/silent/load", b""))
