"""gRPC, through the relay and on its own port."""

from unittest.mock import ANY

import grpc
import numpy as np
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from tests.protocol.helpers import MAX_BODY, MIB, channel, floats, only_output, proto_body
from tests.support.clients import METHOD
from tests.support.program import PATIENCE

SERVICE = METHOD.split("/")[1]


@pytest.fixture(params=["port", "grpc_port"])
def connection(echo, request):
    with channel(getattr(echo, request.param)) as connection:
        yield connection


def code_of(call, *arguments, **options) -> grpc.StatusCode:
    with pytest.raises(grpc.RpcError) as failure:
        call(*arguments, **options)
    return failure.value.code()


@pytest.mark.parametrize("method", ["inference", "debug"])
@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_methods(echo, connection, method, compression):
    call = connection.unary_unary(f"/{SERVICE}/{method}")
    reply, outcome = call.with_call(proto_body(floats(1000)), compression=compression)
    assert np.array_equal(only_output(reply), floats(1000))
    assert dict(outcome.trailing_metadata()) == {"x-model-version": echo.version, "x-request-id": ANY}


def test_big_messages_share_a_connection(connection):
    sent = [floats(2 * MIB) + number for number in range(3)]
    calls = [connection.unary_unary(METHOD).future(proto_body(values)) for values in sent]
    for values, call in zip(sent, calls, strict=True):
        assert np.array_equal(only_output(call.result()), values)


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_an_oversized_message_fails_alone(echo, compression):
    with channel(echo.port) as connection:
        call = connection.unary_unary(METHOD)
        assert (
            code_of(call, bytes(MAX_BODY + 1), compression=compression) == grpc.StatusCode.RESOURCE_EXHAUSTED
        )
        assert only_output(call(proto_body(floats(3), "sum"))) == 3


def test_malformed_calls(connection):
    assert code_of(connection.unary_unary(f"/{SERVICE}/other"), b"") == grpc.StatusCode.UNIMPLEMENTED
    assert code_of(connection.unary_unary(METHOD), b"\xff") == grpc.StatusCode.INVALID_ARGUMENT
    assert code_of(connection.unary_unary(METHOD), b"") == grpc.StatusCode.INVALID_ARGUMENT
    assert code_of(connection.stream_unary(METHOD), iter([])) == grpc.StatusCode.INVALID_ARGUMENT


def test_health(connection):
    stub = HealthStub(connection)
    for service in ("", SERVICE):
        assert stub.Check(HealthCheckRequest(service=service)).status == HealthCheckResponse.SERVING
    unknown = HealthCheckRequest(service="other")
    assert code_of(stub.Check, unknown) == grpc.StatusCode.NOT_FOUND
    assert next(stub.Watch(unknown)).status == HealthCheckResponse.SERVICE_UNKNOWN


def test_reflection_lists_and_describes_the_services(connection):
    database = ProtoReflectionDescriptorDatabase(connection)
    pool = DescriptorPool(database)
    services = {name: pool.FindServiceByName(name) for name in database.get_services()}
    assert {SERVICE, "grpc.health.v1.Health"} <= services.keys()
    assert [method.name for method in services[SERVICE].methods] == ["inference", "debug"]
    assert "fetch_var_names" in services[SERVICE].methods[0].input_type.fields_by_name


def test_a_watcher_hears_of_a_shutdown_and_does_not_hold_it_up(own_echo):
    with channel(own_echo.port) as connection:
        watch = HealthStub(connection).Watch(HealthCheckRequest(), timeout=PATIENCE)
        assert next(watch).status == HealthCheckResponse.SERVING
        own_echo.process.terminate()
        # Had the gateway been killed for being late, the stream would end in an error.
        assert [update.status for update in watch] == [HealthCheckResponse.NOT_SERVING]
        assert own_echo.wait() == 0
