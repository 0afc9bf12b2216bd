"""The same requests go to both servers. The wording of errors and the order of outputs may differ."""

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import service_pb2 as pb

from tests.compat.triton import grpc_cases, http_cases
from tests.support import v2

# Errors whose words clients depend on.
_KNOWN_WORDS = ("Request for unknown model", "the model refused", "is negative", "the model broke")


def gist(error: str) -> list[str]:
    assert error
    return [words for words in _KNOWN_WORDS if words in error]


def http_view(reply: v2.Reply):
    kind, encoding = reply.headers.get("content-type"), reply.headers.get("content-encoding")
    if not reply.body:
        return reply.status
    if "event-stream" in kind:
        return reply.status, kind, reply.events
    content, tail = reply.json, reply.tail
    if reply.status != 200:
        return reply.status, gist(content["error"])
    if "model_version" in content and "outputs" in content:
        for output in content["outputs"]:
            size = output.get("parameters", {}).get("binary_data_size", 0)
            output["raw"], tail = tail[:size], tail[size:]
            output["data"] = repr(output.get("data"))  # so that NaN is equal, and 1 and 1.0 are not
        content["outputs"].sort(key=lambda output: output["name"])
    return kind, encoding, v2.HEADER_SIZE.lower() in reply.headers, content, tail


def grpc_view(response):
    if not isinstance(response, pb.ModelInferResponse):
        return response
    outputs = zip(response.outputs, response.raw_output_contents, strict=True)
    head = response.model_name, response.model_version, response.id, dict(response.parameters)
    return head, {output.name: (output, raw) for output, raw in outputs}


def call(server, method: str, request, **options):
    with v2.channel(server.grpc_port) as channel:
        try:
            return grpc_view(getattr(v2.stub(channel), method)(request, **options))
        except grpc.RpcError as error:
            return error.code(), gist(error.details())


def stream(server, requests, **options):
    seen = []
    with v2.channel(server.grpc_port) as channel:
        try:
            for each in v2.stub(channel).ModelStreamInfer(iter(requests), **options):
                error, response = each.error_message, each.infer_response
                seen.append((gist(error), response.id) if error else grpc_view(response))
        except grpc.RpcError as error:
            seen.append(error.code())
    return seen


@pytest.mark.parametrize("name", http_cases.SAME)
def test_http(servers, name):
    ours, real = (http_view(v2.send(server.port, http_cases.SAME[name])) for server in servers)
    assert ours == real


@pytest.mark.parametrize("name", http_cases.DIFFERENT)
def test_intended_differences(servers, name):
    request, *statuses = http_cases.DIFFERENT[name]
    ours, real = (v2.send(server.port, request) for server in servers)
    assert [ours.status, real.status] == statuses
    assert ours.status == 200 or ours.json["error"]


@pytest.mark.parametrize("name", grpc_cases.CALLS)
def test_grpc(servers, name):
    ours, real = (call(server, *grpc_cases.CALLS[name]) for server in servers)
    assert ours == real


@pytest.mark.parametrize("name", grpc_cases.STREAMS)
def test_streams(servers, name):
    ours, real = (stream(server, grpc_cases.STREAMS[name]) for server in servers)
    assert ours == real


def test_an_error_can_close_a_stream(servers):
    metadata = [("triton_grpc_error", "true")]
    for server in servers:
        assert stream(server, [grpc_cases.ask("UNAVAILABLE")], metadata=metadata) == [
            grpc.StatusCode.UNAVAILABLE
        ]


def test_forwarded_metadata(servers):
    metadata = [("x-tenant", "acme"), ("other", "no")]
    ours, real = (call(server, "ModelInfer", grpc_cases.ask(""), metadata=metadata) for server in servers)
    assert ours == real
    assert b"acme" in ours[1]["seen"][1]


def test_grpc_health(servers):
    for server in servers:
        with v2.channel(server.grpc_port) as channel:
            answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert answer.status == answer.SERVING


def test_server_metadata(servers):
    ours, real = (v2.send(server.port, v2.Call("/v2")).json for server in servers)
    assert set(real.pop("extensions")) ^ set(ours.pop("extensions")) == {
        "cuda_shared_memory",
        "trace",
        "logging",
    }
    assert ours == real
