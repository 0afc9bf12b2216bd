"""SIGTERM in every dialect: readiness drops first, and no accepted request is lost."""

import contextlib
import signal

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.protocol.helpers import MIB, Wire, channel, floats, only_output, proto_body, request
from tests.security.conftest import running_echo
from tests.security.helpers import TlsWire, send
from tests.support.program import PATIENCE
from tests.support.server import wait_until
from tests.support.triton import TritonServer, adder, write_onnx_model

DELAY = 2
TRITON_BODY = b'{"inputs":[{"name":"x","shape":[1,2],"datatype":"FP32","data":[1,2]}]}'


@contextlib.contextmanager
def paddle(home):
    with running_echo(home, f"--stop_delay={DELAY}") as server:
        yield server, server.grpc_port, "/v2/health/ready", request(proto_body(floats(3)))


@contextlib.contextmanager
def triton(home):
    write_onnx_model(home / "models", "add", adder(1), "instance_group { count: 1 }")
    flags = (f"--stop-delay={DELAY}", "--strict-readiness=false", "--gateways=2")
    with TritonServer(home / "models", home, *flags) as server:
        asked = request(TRITON_BODY, {}, "POST /v2/models/add/infer HTTP/1.1")
        yield server.wait_until_started(), server.grpc_port, "/v2/health/ready", asked


@contextlib.contextmanager
def torchserve(home):
    pytest.importorskip("ts")
    from tests.support.torchserve import OPEN, TorchServer, archive

    archive(home / "store", "probe")
    flags = (*OPEN, "--models=all", "--gateways=1", f"--stop-delay={DELAY}")
    with TorchServer(home, *flags, default_workers_per_model=1) as server:
        asked = request(b"text", {}, "POST /predictions/probe HTTP/1.1")
        yield server, server.ports["grpc_inference"], "/ping", asked


@pytest.mark.parametrize("dialect", [paddle, triton, torchserve])
def test_an_unready_server_serves_on_for_the_delay(tmp_path, dialect):
    with (
        dialect(tmp_path) as (server, grpc_port, ready, asked),
        Wire(server) as kept,
        channel(grpc_port) as link,
    ):
        watch = health_pb2_grpc.HealthStub(link).Watch(health_pb2.HealthCheckRequest(), PATIENCE)
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        kept.send(asked)
        assert "connection" not in kept.reply().headers
        assert send(server.port, None, "GET", ready).status == 200

        server.process.send_signal(signal.SIGTERM)
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        wait_until(
            lambda: {send(server.port, None, "GET", ready).status for _ in range(8)} <= {400, 500, 503}
        )
        assert send(server.port, None, "GET", "/v2/health/live").status == 200
        with Wire(server) as new:
            for wire in (kept, new):
                wire.send(asked)
                reply = wire.reply()
                assert (reply.status, reply.headers["connection"]) == (200, "close") and wire.has_ended()
        assert not list(watch) and watch.code() == grpc.StatusCode.OK
        assert server.wait() == 0


def test_a_stop_waits_until_a_large_reply_has_left_through_tls(tmp_path, secrets):
    with running_echo(tmp_path, *secrets.flags("_", "tls_cert", "tls_key")) as server:
        with TlsWire(server.port, secrets.context()) as wire:
            wire.send(request(proto_body(floats(8 * MIB))))
            size = int(wire.reply(has_body=False).headers["content-length"])
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: all(each.status != "LISTEN" for each in server.gateway.net_connections()))
            assert np.array_equal(only_output(wire.stream.read(size)), floats(8 * MIB))
        assert server.wait() == 0
