"""Limits on connections, slow senders and gRPC's sizes. tests/protocol has those on HTTP's sizes."""

import contextlib
import select
import socket
import ssl
import threading
import time

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2 as triton_pb

from tests.protocol.frames import header
from tests.protocol.helpers import MAX_BODY, MIB, PROTO, floats, head, proto_body, request
from tests.protocol.test_memory import CEILING, memory
from tests.security.conftest import running_echo
from tests.security.helpers import PING, USER, TlsWire, bearer, call, send
from tests.support.clients import METHOD
from tests.support.program import PATIENCE
from tests.support.server import wait_until

CONNECTIONS = 12
SMALL = proto_body(floats(3))


@pytest.fixture(scope="module")
def strict(tmp_path_factory, secrets):
    """With TLS alone. A request_timeout of 1 s also shortens the patience for slow clients."""
    flags = (
        *secrets.flags("_", "tls_cert", "tls_key"),
        "--request_timeout=1",
        f"--max_connections={CONNECTIONS}",
    )
    with running_echo(tmp_path_factory.mktemp("strict"), *flags) as server:
        yield server


@contextlib.contextmanager
def trickling(sockets: list[socket.socket], piece: bytes):
    """Sends a piece every 0.1 s on each socket that has had no answer."""
    stop = threading.Event()

    def trickle() -> None:
        while not stop.wait(0.1):
            for each in sockets:
                with contextlib.suppress(OSError):
                    each.send(piece)

    (thread := threading.Thread(target=trickle)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def client_hello(secrets) -> bytes:
    outgoing = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        secrets.context().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="127.0.0.1").do_handshake()
    return outgoing.read()


def is_closed_by_peer(raw: socket.socket) -> bool:
    poll = select.poll()
    poll.register(raw, select.POLLRDHUP)
    return bool(poll.poll(0))


def test_trickling_senders_and_handshakes_are_turned_away(strict, secrets):
    with contextlib.ExitStack() as stack:
        in_head, in_body, brpc, deaf = (
            stack.enter_context(TlsWire(strict.port, secrets.context())) for _ in "1234"
        )
        in_head.send(b"POST /GeneralModelService/inference HTTP/1.1\r\nx-long: ")
        in_body.send(head(MIB))
        brpc.send(header(MIB, 9))
        deaf.send(request(proto_body(floats(4 * MIB))))
        assert deaf.stream.read(12) == b"HTTP/1.1 200"
        shaking = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE))
            for port in (strict.port, strict.grpc_port) * 2
        ]
        for raw in shaking[:2]:
            raw.sendall(b"\x16\x03\x01\x20\x00")  # the start of a long record
        for raw in shaking[2:]:
            raw.sendall(client_hello(secrets))  # and then no answer to the server's
        slow = [in_head.socket, in_body.socket, brpc.socket, *shaking[:2]]
        with trickling(slow, b"a"):
            wait_until(lambda: all(map(is_closed_by_peer, [*slow, *shaking[2:]])))
        for wire in (in_head, in_body):
            reply = wire.reply()
            assert (reply.status, reply.body) == (408, b"the request arrives at under 1024 bytes a second\n")
        wait_until(lambda: not deaf.is_held_by(strict.gateway))


@pytest.mark.slow
@pytest.mark.grpcio
def test_an_upload_cannot_last_for_ever(strict, secrets):
    with TlsWire(strict.port, secrets.context()) as wire, secrets.channel(strict.grpc_port) as channel:
        finished = threading.Event()
        silent = channel.stream_unary(METHOD).future(iter(finished.wait, True), PATIENCE)
        wire.send(head(50 * MIB))
        with trickling([wire.socket], bytes(8000)):
            wait_until(lambda: is_closed_by_peer(wire.socket))
        assert wire.reply().body == b"the request took over 10 s to arrive\n"
        assert silent.details() == "the message took over 10 s to arrive"
        finished.set()


@pytest.mark.slow
def test_an_upload_that_keeps_a_fair_pace_may_outlast_that_time(strict, secrets):
    whole = request(proto_body(floats(2 * MIB), "sum"))
    with TlsWire(strict.port, secrets.context()) as wire:
        for start in range(0, len(whole), 64 << 10):  # 13 s in all
            wire.send(whole[start : start + (64 << 10)])
            time.sleep(0.1)
        assert wire.reply().status == 200


def test_one_connection_too_many_is_told_so(strict, secrets):
    whole, context = request(SMALL), secrets.context()
    with contextlib.ExitStack() as stack:
        for _ in range(CONNECTIONS):  # idle ones make way
            idle = stack.enter_context(TlsWire(strict.port, context))
            idle.send(PING)
            assert idle.reply().status == 200
        busy = []
        for _ in range(CONNECTIONS):
            busy.append(stack.enter_context(TlsWire(strict.port, context)))
            busy[-1].send(PING + head(MIB) + bytes(4000))
            assert busy[-1].reply().status == 200
            for wire in busy:  # so that none is slow
                wire.send(bytes(4000))
        reply = send(strict.port, context, "POST", "/GeneralModelService/inference", SMALL, PROTO)
        assert reply.status == 503 and b"--max_connections" in reply.body
    wait_until(lambda: not [each for each in strict.gateway.net_connections() if each.raddr])
    with TlsWire(strict.port, context) as wire:
        wire.send(whole)
        assert wire.reply().status == 200


@pytest.mark.grpcio
def test_grpcs_own_port_has_the_same_number(strict, secrets):
    with contextlib.ExitStack() as stack:
        channels = [stack.enter_context(secrets.channel(strict.grpc_port)) for _ in range(CONNECTIONS + 1)]
        codes = [call(channel, METHOD, SMALL).code().name for channel in channels]
        assert codes == ["OK"] * CONNECTIONS + ["UNAVAILABLE"]


@pytest.mark.grpcio
def test_grpcs_sizes(locked, secrets):
    with secrets.channel(locked.grpc_port) as channel:
        assert call(channel, METHOD, SMALL, USER, padding="a" * 60_000).code() == grpc.StatusCode.OK
        refused = call(channel, METHOD, SMALL, USER, padding="a" * 66_000)
        assert refused.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and "65536" in refused.details()
        for compression in (grpc.Compression.NoCompression, grpc.Compression.Gzip):
            refused = channel.unary_unary(METHOD).future(
                bytes(MAX_BODY + 1), PATIENCE, tuple(bearer(USER).items()), compression=compression
            )
            assert refused.code() == grpc.StatusCode.RESOURCE_EXHAUSTED, refused.details()


@pytest.mark.slow
def test_a_crowd_of_uploads_on_grpc_streams(strict, secrets):
    body = triton_pb.ModelInferRequest(
        model_name="none", raw_input_contents=[np.zeros(60 * MIB, "u1").tobytes()]
    )
    body = body.SerializeToString()
    with secrets.channel(strict.grpc_port) as channel:
        stream = channel.stream_stream("/inference.GRPCInferenceService/ModelStreamInfer")
        calls = [stream(iter([body]), PATIENCE) for _ in range(30)]
        for each in calls:
            with contextlib.suppress(grpc.RpcError):
                list(each)
        assert {each.code().name for each in calls} == {"OK", "UNAVAILABLE"}
    assert memory(strict, "VmHWM") < CEILING
