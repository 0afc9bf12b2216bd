"""The v2 protocol over gRPC: single calls, and streams."""

import asyncio
import itertools
import json
import queue
import threading
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc as stock
from grpc import StatusCode
from tritonclient.grpc import service_pb2 as pb
from tritonclient.grpc import service_pb2_grpc

from serving.core.errors import Unavailable
from serving.core.request import Request, Response
from serving.core.tensor import NamedTensor, Tensor
from serving.dialects.triton.wire.inference import Unread
from serving.dialects.triton.wire.replies import Replies
from serving.dialects.triton.wire.requests import Asked
from tests.support.program import PATIENCE
from tests.support.server import wait_until
from tests.support.v2 import channel, message, parameters
from tests.support.wire_models import ECHOED, write_model
from tests.triton.wire_server import server as server
from tests.triton.wire_server import stub as stub

ONES = np.ones((1, 4), "int32")


def addsub(a=ONES, **fields):
    return message("addsub", {"a": a, "b": ONES}, **fields)


def ask(text: str = "", **fields):
    return message("info", {"ask": np.array([[text.encode()]], object)}, **fields)


def repeat(*values: int, **fields):
    return message("repeat", {"values": np.array(values, "int32")}, **fields)


def endless(size: int, file: Path):
    return message("endless", {"size": np.array([size], "int32"), "file": np.array([bytes(file)], object)})


def typed(kind: str, size: int = 2, **contents):
    tensor = {"name": kind, "datatype": kind, "shape": [size], "contents": contents}
    return pb.ModelInferRequest(model_name="echo", inputs=[tensor])


def summary(reply) -> tuple:
    response = reply.infer_response
    values = [np.frombuffer(raw, "int32")[0] for raw in response.raw_output_contents[:1]]
    return reply.error_message or values, response.parameters["triton_final_response"].bool_param


@pytest.fixture
def client(server):
    with stock.InferenceServerClient(server.grpc_url) as client:
        yield client


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("addsub", "1")
    assert not client.is_model_ready("nobody")
    assert client.get_model_metadata("addsub").inputs[1].shape == [-1, 4]
    assert client.get_model_config("repeat").config.model_transaction_policy.decoupled
    assert len(client.get_model_repository_index().models) == 9


@pytest.mark.parametrize("size", [0, 3, 100_000])
def test_every_datatype_comes_back(client, size):
    arrays = {kind: (np.arange(size) % 100).astype(stock.triton_to_np_dtype(kind)) for kind in ECHOED}
    arrays["BYTES"] = np.array([b"\xff\0", b"", b"c"][:size], object)
    inputs = [
        stock.InferInput(kind, array.shape, kind).set_data_from_numpy(array) for kind, array in arrays.items()
    ]
    result = client.infer("echo", inputs, compression_algorithm="gzip")
    for kind, array in arrays.items():
        assert result.as_numpy(f"{kind}_").tolist() == array.tolist()


def test_typed_contents(stub):
    assert stub.ModelInfer(typed("INT8", int_contents=[-1, 2])).raw_output_contents == [b"\xff\2"]
    assert stub.ModelInfer(typed("UINT64", 1, uint64_contents=[2**64 - 1])).raw_output_contents == [
        b"\xff" * 8
    ]
    assert stub.ModelInfer(typed("BYTES", 1, bytes_contents=[b"a"])).raw_output_contents == [b"\1\0\0\0a"]
    assert stub.ModelInfer(typed("FP32", 0)).raw_output_contents == [b""]


def test_a_reply_names_its_version(server, stub):
    reply, call = stub.ModelInfer.with_call(addsub(model_version="1", id="编号", outputs=[{"name": "sum"}]))
    assert (reply.model_version, reply.id, reply.raw_output_contents) == ("1", "编号", [(2 * ONES).tobytes()])
    assert dict(call.trailing_metadata())["x-model-version"] in server.log


def test_the_model_sees_parameters_and_forwarded_metadata(stub):
    metadata = [("x-tenant", "acme"), ("x-tenant-bin", b"\xff"), ("other", "no")]
    reply = stub.ModelInfer(ask(parameters=parameters(a=0.5, b=True)), metadata=metadata)
    assert json.loads(reply.raw_output_contents[0][4:])["parameters"] == {
        "a": 0.5,
        "b": True,
        "x-tenant": "acme",
    }


REFUSALS = {
    "unknown model": (message("nobody", {}), StatusCode.NOT_FOUND, "Request for unknown model"),
    "long name": (message("名" * 99_999, {}), StatusCode.NOT_FOUND, "Request for unknown model"),
    "version in words": (addsub(model_version="one"), StatusCode.INVALID_ARGUMENT, "version string 'one'"),
    "wrong shape": (addsub(ONES[:, :3]), StatusCode.INVALID_ARGUMENT, "'a'"),
    "spare raw input": (addsub(raw_input_contents=[bytes(16)]), StatusCode.INVALID_ARGUMENT, "3 entries"),
    "too short": (typed("FP32", fp32_contents=[1]), StatusCode.INVALID_ARGUMENT, "fp32_contents holds 1"),
    "out of range": (typed("INT8", int_contents=[1, 300]), StatusCode.INVALID_ARGUMENT, "that INT8 cannot"),
    "negative size": (typed("FP32", -1), StatusCode.INVALID_ARGUMENT, "invalid shape"),
    "empty parameter": (ask(parameters={"a": {}}), StatusCode.INVALID_ARGUMENT, "'a' has no value"),
    "decoupled model": (repeat(1), StatusCode.UNIMPLEMENTED, "decoupled"),
    "exception": (ask("raise"), StatusCode.INTERNAL, "the model broke"),
    "model's own status": (ask("ALREADY_EXISTS"), StatusCode.ALREADY_EXISTS, "the model refused"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_refusals(stub, name):
    request, code, words = REFUSALS[name]
    with pytest.raises(grpc.RpcError) as refused:
        stub.ModelInfer(request)
    assert refused.value.code() == code
    assert words in refused.value.details()


@pytest.mark.parametrize("method", ["ModelInfer", "ModelConfig"])
@pytest.mark.parametrize("size", [3, 30_000])
def test_bytes_that_are_no_message(server, method, size):
    with channel(server.grpc_port) as opened, pytest.raises(grpc.RpcError) as refused:
        opened.unary_unary(f"/inference.GRPCInferenceService/{method}")(b"\xff" * size)
    assert refused.value.code() == StatusCode.INVALID_ARGUMENT


def test_a_stream_keeps_its_order_and_outlives_errors(stub, tmp_path):
    gate = tmp_path / "gate"

    def requests():
        yield from (
            ask(str(gate), id="slow"),
            addsub(id="quick"),
            message("nobody", {}, id="lost"),
            addsub(id="last"),
        )
        wait_until(Path(f"{gate}.begun").exists)
        stub.ModelInfer(addsub())  # so the quick one has been answered too
        gate.touch()

    replies = [
        (each.infer_response.id, bool(each.error_message)) for each in stub.ModelStreamInfer(requests())
    ]
    assert replies == [("slow", False), ("quick", False), ("lost", True), ("last", False)]


def test_a_long_stream_is_held_back_and_not_refused(stub):
    replies = stub.ModelStreamInfer(addsub(number * ONES, model_version="1") for number in range(2500))
    assert [summary(reply) for reply in replies] == [([number + 1], True) for number in range(2500)]


def test_decoupled_replies(stub):
    def replies(*values, **fields):
        return [summary(reply) for reply in stub.ModelStreamInfer(iter([repeat(*values, **fields)]))]

    final = {"parameters": parameters(triton_enable_empty_final_response=True)}
    assert replies(1, -2, 3) == [([1], False), ("-2 is negative", False), ([3], False)]
    assert replies(1, **final) == [([1], False), ([], True)]
    assert replies(1, 99, **final) == [([1], False), ([99], True)]


def test_a_sequence_through_the_stock_client(client):
    results = queue.Queue()
    client.start_stream(lambda result, error: results.put(error or result.as_numpy("total").item()))
    for value in range(1, 5):
        tensor = stock.InferInput("value", [1, 1], "INT32").set_data_from_numpy(np.array([[value]], "int32"))
        client.async_stream_infer(
            "total", [tensor], sequence_id="s", sequence_start=value == 1, sequence_end=value == 4
        )
    client.stop_stream()
    assert list(results.queue) == [1, 3, 6, 10]


def test_an_error_can_close_a_stream(stub):
    replies = stub.ModelStreamInfer(
        iter([addsub(), ask("UNAVAILABLE")]), metadata=[("triton_grpc_error", "true")]
    )
    assert next(replies).infer_response.model_name == "addsub"
    with pytest.raises(grpc.RpcError) as closed:
        next(replies)
    assert closed.value.code() == StatusCode.UNAVAILABLE


def test_a_client_that_leaves_cancels_its_requests(stub, tmp_path):
    done = threading.Event()
    replies = stub.ModelStreamInfer(
        itertools.chain([endless(1, tmp_path / "cancelled")], iter(done.wait, True))
    )
    next(replies)
    replies.cancel()
    done.set()
    wait_until((tmp_path / "cancelled").exists)


def test_a_client_that_does_not_read_loses_its_stream(stub, tmp_path):
    replies = stub.ModelStreamInfer(iter([endless(4 << 20, tmp_path / "cancelled")]))
    wait_until((tmp_path / "cancelled").exists)
    with pytest.raises(grpc.RpcError, match="far more slowly"):
        list(replies)


def test_streams_share_a_limit_on_what_their_clients_have_not_read():
    class Model:
        def submit(self, request, sink):
            size = request.parameters["size"]
            sink.reply(Response("", [NamedTensor("y", "y", Tensor(np.zeros(size, "uint8")))]))
            sink.end(None)

    def unread_stream(size):
        replies = Replies(unread)
        for _ in range(2):
            replies.submit(Model(), Asked(Request("m", parameters={"size": size}), {}), is_decoupled=False)
        return replies

    unread = Unread(limit=20 << 20)
    first, second, small = unread_stream(8 << 20), unread_stream(8 << 20), unread_stream(8)
    with pytest.raises(Unavailable, match="far more slowly"):
        asyncio.run(second.take())
    for replies in (first, small):
        assert asyncio.run(replies.take()).is_final
        replies.cancel()
    assert unread.size == 0


def test_a_stop_answers_a_streams_requests_and_does_not_wait_for_more(triton, repository, tmp_path):
    config = 'max_batch_size: 1 input { name: "x" data_type: TYPE_INT32 dims: 4 }'
    config += 'output { name: "y" data_type: TYPE_INT32 dims: 4 }'
    body = f"""
        print("running")
        while not os.path.exists("{tmp_path}/go"):
            time.sleep(0.005)
        return reply(y=given["x"])
    """
    write_model(repository, "slow", config, body)
    server, done = triton("--exit-timeout-secs=3600"), threading.Event()

    def open_stream(opened, model):
        requests = itertools.chain([message(model, {"x": ONES})], iter(done.wait, True))
        return service_pb2_grpc.GRPCInferenceServiceStub(opened).ModelStreamInfer(requests, timeout=PATIENCE)

    with channel(server.grpc_port) as opened:
        try:
            idle, busy = open_stream(opened, "nobody"), open_stream(opened, "slow")
            assert next(idle).error_message
            server.expect("running")
            server.process.terminate()
            with pytest.raises(grpc.RpcError, match="the server is stopping"):
                next(idle)
            (tmp_path / "go").touch()
            assert summary(next(busy)) == ([1], True)
            assert server.wait() == 0
        finally:
            done.set()
