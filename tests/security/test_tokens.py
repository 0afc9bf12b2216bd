"""Bearer tokens on Paddle Serving's three transports."""

import gzip
import struct
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from tests.protocol.frames import SERVICE, _message, header, read
from tests.protocol.helpers import MAX_BODY, MIB, PROTO, floats, head, only_output, proto_body, request
from tests.protocol.test_memory import memory
from tests.security.helpers import ADMIN, USER, TlsWire, bearer, call
from tests.support.clients import METHOD, PATH

SMALL, LARGE = proto_body(floats(3)), proto_body(floats(MIB))
CHECK = "/grpc.health.v1.Health/Check"
NO_AUTHORITY = 1004


def frame(payload: bytes, token: bytes | None = None, fields: dict[bytes, bytes] | None = None) -> bytes:
    meta = _message({1: _message({1: SERVICE, 2: b"inference"}), 4: 1, **({7: token} if token else {})})
    meta += b"".join(_message({9: _message({1: key, 2: text})}) for key, text in (fields or {}).items())
    return header(len(meta) + len(payload), len(meta)) + meta + payload


@pytest.fixture
def wire(locked, secrets):
    with TlsWire(locked.port, secrets.context()) as opened:
        yield opened


def test_http(wire):
    given = {
        **{f"Bearer {USER}": 200, f"bearer  {ADMIN} ": 200, "Bearer another": 200, "": 401, "Bearer": 401},
        **{f"Bearer {USER[:-1]}": 401, f"Basic {USER}": 401, USER: 401, "Bearer # 客户": 401},
    }
    for authorization, status in [*given.items()] * 2:  # the second time, each head is a known one
        wire.send(request(SMALL, PROTO | {"Authorization": authorization}))
        reply = wire.reply()
        assert reply.status == status, authorization
    assert (reply.headers["www-authenticate"], reply.headers["x-bd-error-code"]) == ("Bearer", "1004")
    assert reply.body == b"the token is not one that this server knows\n"


@pytest.mark.parametrize(
    ("path", "length", "more", "status"),
    [
        (PATH, MAX_BODY, {}, 401),
        (PATH, MAX_BODY, {"Expect": "100-continue"}, 401),
        (PATH, None, {"Transfer-Encoding": "chunked"}, 401),
        (PATH, len(gzip.compress(bytes(MIB))), {"Content-Encoding": "gzip"}, 401),
        ("/nowhere", MAX_BODY, {}, 400),
        ("/v2/health/live", MAX_BODY, {}, 400),
    ],
)
def test_a_stranger_is_refused_before_its_upload(wire, path, length, more, status):
    wire.send(head(length, PROTO | more, f"POST {path} HTTP/1.1"))
    assert wire.reply().status == status and wire.has_ended()


@pytest.mark.parametrize("port", ["port", "grpc_port"])
def test_grpc(locked, secrets, port):
    with secrets.channel(getattr(locked, port)) as channel:
        assert np.array_equal(only_output(call(channel, METHOD, SMALL, ADMIN).result()), floats(3))
        for token, words in {None: "needs a token", "wrong": "not one that this server knows"}.items():
            refused = call(channel, METHOD, SMALL, token)
            assert refused.code() == grpc.StatusCode.UNAUTHENTICATED and words in refused.details()
        assert health_pb2.HealthCheckResponse.FromString(call(channel, CHECK).result()).status == 1
        unknown = health_pb2.HealthCheckRequest(service="unknown").SerializeToString()
        assert call(channel, CHECK, unknown, USER).code() == grpc.StatusCode.NOT_FOUND
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")
        assert next(watch(b"", metadata=tuple(bearer(USER).items()))) == b"\x08\x01"
        assert watch(b"").code() == grpc.StatusCode.UNIMPLEMENTED

        reflect = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
        question = [reflection_pb2.ServerReflectionRequest(list_services="")]
        assert reflect(iter(question)).code() == grpc.StatusCode.UNAUTHENTICATED
        (answer,) = reflect(iter(question), metadata=tuple(bearer(USER).items()))
        assert SERVICE.decode() in [service.name for service in answer.list_services_response.service]


def test_strangers_messages_are_not_gathered(locked, secrets, wire):
    body = bytes(60 * MIB)
    Path(f"/proc/{locked.gateway.pid}/clear_refs").write_text("5")  # resets the peak
    before = memory(locked, "VmHWM")
    with secrets.channel(locked.grpc_port) as channel:
        codes = [call(channel, method, body).code().name for method in (METHOD, CHECK, "/no.Such/Method")]
    assert codes == ["UNAUTHENTICATED", "OK", "UNIMPLEMENTED"]
    wire.send(frame(body))
    assert read(wire).code == NO_AUTHORITY
    assert memory(locked, "VmHWM") - before < 30 * MIB


def test_baidu_std_shows_its_token_once_for_a_connection(wire):
    for sent in (frame(SMALL), frame(LARGE), frame(LARGE, b"wrong"), frame(SMALL, fields={b"\xff": b"\xff"})):
        wire.send(sent)
        assert read(wire).code == NO_AUTHORITY
    for sent, size in ((frame(LARGE, USER.encode()), MIB), (frame(SMALL), 3), (frame(LARGE), MIB)):
        wire.send(sent)
        assert np.array_equal(only_output(read(wire).payload), floats(size))
    wire.send(frame(SMALL, fields={b"Authorization": b"Bearer wrong"}))
    assert read(wire).text == "the token is not one that this server knows"
    wire.send(frame(SMALL, fields={b"Authorization": f"Bearer {ADMIN}".encode()}))
    assert read(wire).code == 0
    too_large = frame(bytes(20_000))
    wire.send(too_large[:4] + struct.pack(">I", MAX_BODY + 1) + too_large[8:])
    assert "over the limit" in read(wire).text
