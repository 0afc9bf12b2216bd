"""Clients that stall, and too many of them."""

import contextlib

import psutil
import pytest

from tests.protocol.frames import frame, header, read
from tests.protocol.helpers import MIB, Wire, floats, head, post, proto_body, request
from tests.support.server import wait_until

FLAGS = ("--request_timeout", 1)  # which also shortens the patience for a stalled client
PING = head(None, line="GET /v2/health/live HTTP/1.1")


def test_stalled_connections_are_closed_and_resting_ones_are_not(own_echo):
    stalls = [b"", b"PR", b"POST /Gen", head(100) + b"a", head(MIB) + b"a"]
    stalls += [b"PRP", b"PRPC\0", header(100, 9), header(MIB, 9) + b"a", frame(bytes(MIB))[:-1]]
    with contextlib.ExitStack() as stack:
        resting, deaf, *stalled = (stack.enter_context(Wire(own_echo)) for _ in range(2 + len(stalls)))
        resting_brpc, deaf_brpc = (stack.enter_context(Wire(own_echo)) for _ in range(2))
        resting_brpc.send(frame(proto_body(floats(3))))
        assert read(resting_brpc).code == 0
        deaf_brpc.send(frame(proto_body(floats(4 * MIB))))
        assert deaf_brpc.stream.read(4) == b"PRPC"
        resting.send(PING)
        assert resting.reply().status == 200
        deaf.send(request(proto_body(floats(4 * MIB))))
        assert deaf.stream.read(12) == b"HTTP/1.1 200"
        for wire, sent in zip(stalled, stalls, strict=True):
            wire.send(sent)
        assert [wire.reply().status for wire in stalled[2:5]] == [400, 408, 408]
        assert all(wire.has_ended() for wire in stalled)
        wait_until(lambda: not any(wire.is_held_by(own_echo.gateway) for wire in (deaf, deaf_brpc)))
        resting_brpc.send(frame(proto_body(floats(3))))
        assert read(resting_brpc).code == 0
        resting.send(PING)
        assert resting.reply().status == 200


@pytest.fixture
def few_descriptors(echo):
    before = echo.gateway.rlimit(psutil.RLIMIT_NOFILE)
    echo.gateway.rlimit(psutil.RLIMIT_NOFILE, (200, before[1]))
    yield 200
    echo.gateway.rlimit(psutil.RLIMIT_NOFILE, before)


def test_idle_connections_make_way_before_descriptors_run_out(echo, few_descriptors):
    whole = request(proto_body(floats(3)))
    with contextlib.ExitStack() as stack:
        busy = stack.enter_context(Wire(echo))
        busy.send(whole[:-1])
        for _ in range(few_descriptors):
            idle = stack.enter_context(Wire(echo))
            idle.send(PING)
            assert idle.reply().status == 200
        assert echo.gateway.num_fds() < few_descriptors / 2
        assert post(echo, proto_body(floats(3))).status == 200
        busy.send(whole[-1:])
        assert busy.reply().status == 200
