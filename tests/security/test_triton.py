"""Triton's dialect: rights apart, under our flags and under its own, with its stock clients."""

import contextlib
import queue
import ssl

import gevent.ssl
import grpc
import numpy as np
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from tritonclient.grpc import service_pb2 as pb
from tritonclient.utils import InferenceServerException

from serving.dialects.triton.restrictions import right_to
from tests.protocol import helpers
from tests.protocol.frames import read
from tests.protocol.helpers import Wire
from tests.security.helpers import ADMIN, USER, bearer, call, send
from tests.security.test_tokens import NO_AUTHORITY, frame
from tests.support.clients import METHOD, PATH
from tests.support.program import PATIENCE
from tests.support.triton import TritonServer, adder, states, write_onnx_model

SERVICE = "/inference.GRPCInferenceService"
X = np.array([[1, 2]], "float32")


def start(home, *flags) -> TritonServer:
    write_onnx_model(home / "models", "add", adder(1), "instance_group { count: 1 }")
    flags = ("--model-control-mode=explicit", "--load-model=add", "--gateways=1", *flags)
    return TritonServer(home / "models", home, *flags)


@pytest.fixture(scope="module")
def server(tmp_path_factory, secrets):
    with start(tmp_path_factory.mktemp("triton"), *secrets.flags("-")) as started:
        yield started.wait_until_started()
        assert not any(word in started.log for word in ("Traceback", USER, ADMIN))


def grpc_client(server, secrets) -> grpcclient.InferenceServerClient:
    files = map(str, (secrets.ca, secrets.client_key, secrets.client_cert))
    return grpcclient.InferenceServerClient(server.grpc_url, False, True, *files)


def http_client(server, secrets) -> httpclient.InferenceServerClient:
    def context(**_) -> ssl.SSLContext:
        made = gevent.ssl.create_default_context(cafile=secrets.ca)
        made.load_cert_chain(secrets.client_cert, secrets.client_key)
        return made

    return httpclient.InferenceServerClient(server.http_url, ssl=True, ssl_context_factory=context)


def inputs(module) -> list:
    return [module.InferInput("x", [1, 2], "FP32").set_data_from_numpy(X)]


def status_of(attempt) -> str:
    with pytest.raises(InferenceServerException) as refused:
        attempt()
    return refused.value.status().removeprefix("StatusCode.")


def streamed(client, headers: dict):
    outcomes = queue.Queue()
    client.start_stream(lambda result, error: outcomes.put(error or result), headers=headers)
    with contextlib.suppress(InferenceServerException):  # a refusal may have ended the stream already
        client.async_stream_infer("add", inputs(grpcclient))
    outcome = outcomes.get(timeout=PATIENCE)
    client.stop_stream()
    return outcome


@pytest.mark.parametrize(
    ("connect", "module", "statuses"),
    [
        (http_client, httpclient, ["401", "403"]),
        (grpc_client, grpcclient, ["UNAUTHENTICATED", "PERMISSION_DENIED"]),
    ],
    ids=["http", "grpc"],
)
def test_only_an_admin_token_loads_and_unloads(server, secrets, connect, module, statuses):
    with connect(server, secrets) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert status_of(lambda: client.infer("add", inputs(module))) == statuses[0]
        assert status_of(lambda: client.get_model_metadata("add")) == statuses[0]
        for manage in (
            lambda headers: client.load_model("add", headers=headers),
            lambda headers: client.unload_model("add", headers=headers),
            lambda headers: client.get_model_repository_index(headers=headers),
            lambda headers: client.unregister_system_shared_memory(headers=headers),
            lambda headers: client.get_log_settings(headers=headers),
        ):
            assert [status_of(lambda: manage(bearer(token))) for token in (None, USER)] == statuses  # noqa: B023
        client.get_model_config("add", headers=bearer(USER))
        assert np.array_equal(client.infer("add", inputs(module), headers=bearer(USER)).as_numpy("y"), X + 1)
        client.unload_model("add", headers=bearer(ADMIN))
        assert not client.is_model_ready("add", headers=bearer(USER))
        client.load_model("add", headers=bearer(ADMIN))
        assert client.is_model_ready("add", headers=bearer(USER))


def test_streams_need_a_token(server, secrets):
    with grpc_client(server, secrets) as client:
        assert streamed(client, {}).status() == "StatusCode.UNAUTHENTICATED"
        assert np.array_equal(streamed(client, bearer(USER)).as_numpy("y"), X + 1)


def test_refusals_have_tritons_form_and_the_metrics_stay_open(server, secrets):
    reply = send(
        server.port, secrets.context(), "POST", "/v2/repository/models/add/%75nload/", b"", bearer(USER)
    )
    assert reply.status == 403 and reply.body.startswith(b'{"error":"this token may only predict')
    assert send(server.port, secrets.context(), "POST", PATH, b"{}").status == 401
    assert send(server.port, None, "GET", "/v2/health/ready").status == 200
    assert b"nv_inference_count" in send(server.metrics_port, None, "GET", "/metrics").body
    assert b"no upload" in send(server.metrics_port, None, "POST", "/metrics", bytes(1 << 20)).body


def test_every_method_that_changes_something_needs_the_admin_token():
    methods = pb.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods
    rights = {method.name: right_to(f"{SERVICE}/{method.name}".encode()) for method in methods}
    assert {name for name, right in rights.items() if right != "manage"} == {
        *("ServerLive", "ServerReady", "ServerMetadata", "ModelReady", "ModelMetadata", "ModelConfig"),
        *("ModelStatistics", "ModelInfer", "ModelStreamInfer"),
    }
    assert right_to(b"/v2/something/new") == right_to(b"/v2/models/add/trace/setting") == "manage"


def test_a_low_limit_on_size_cuts_no_stream_of_small_requests(tmp_path):
    given = {"name": "x", "datatype": "FP32", "shape": X.shape}
    asked = pb.ModelInferRequest(model_name="add", inputs=[given], raw_input_contents=[X.tobytes()])
    with start(tmp_path, "--http-max-input-size=262144") as server, contextlib.ExitStack() as stack:
        server.wait_until_started()
        streams = []
        for _ in range(20):
            link, requests = stack.enter_context(helpers.channel(server.grpc_port)), queue.Queue()
            stack.callback(requests.put, None)
            method = link.stream_stream(f"{SERVICE}/ModelStreamInfer")
            streams.append((requests, method(iter(requests.get, None), PATIENCE)))
        for requests, replies in streams * 20:
            requests.put(asked.SerializeToString())
            assert next(replies).endswith((X + 1).tobytes())


def test_tritons_own_flags(tmp_path, secrets):
    flags = (
        *(
            "--grpc-use-ssl-mutual=1",
            f"--grpc-server-cert={secrets.cert}",
            f"--grpc-server-key={secrets.key}",
        ),
        *(f"--grpc-root-cert={secrets.ca}", "--http-restricted-api=inference,trace:Infer-Key=a=b"),
        "--grpc-restricted-protocol=model-repository,health:admin-key=root",
        "--grpc-restricted-protocol=inference:infer-key=guest",
    )
    admin, guest = {"triton-grpc-protocol-admin-key": "root"}, {"triton-grpc-protocol-infer-key": "guest"}
    with start(tmp_path, *flags) as server:
        server.wait_until_started()
        refusal = {"error": "This API is restricted, expecting header 'Infer-Key'"}
        assert server.call("POST", "/v2/models/add/infer", {}, {"infer-key": "a"}) == (403, refusal)
        assert server.call("POST", PATH, {})[0] == 403  # Paddle Serving's calls are no way around it
        with Wire(server) as wire:
            wire.send(frame(b""))
            assert read(wire).code == NO_AUTHORITY
        with httpclient.InferenceServerClient(server.http_url) as client:
            assert np.array_equal(
                client.infer("add", inputs(httpclient), headers={"Infer-Key": "a=b"}).as_numpy("y"), X + 1
            )
        with grpc_client(server, secrets) as client:
            assert client.get_server_metadata().name == "triton" and client.is_server_live(admin)
            assert status_of(client.is_server_live) == "UNAVAILABLE"
            assert status_of(lambda: client.unload_model("add", guest)) == "UNAVAILABLE"
            assert "expecting header 'triton-grpc-protocol-infer-key'" in streamed(client, admin).message()
            assert np.array_equal(streamed(client, guest).as_numpy("y"), X + 1)
            assert states(server, "add") == {"1": "READY"}
        with secrets.channel(server.grpc_port) as channel:
            assert "restricted" in call(channel, METHOD).details()
        with secrets.channel(server.grpc_port, certified=False) as channel:
            assert call(channel, f"{SERVICE}/ServerMetadata").code() == grpc.StatusCode.UNAVAILABLE
