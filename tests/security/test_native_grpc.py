"""The limits in which the native transport differs. `make test-native-grpc` runs the other tests on it."""

import contextlib
import threading

import grpc
import pytest

from tests.protocol.helpers import MAX_BODY, floats, proto_body
from tests.security.conftest import running_echo
from tests.security.helpers import call
from tests.support.clients import METHOD
from tests.support.program import PATIENCE

CONNECTIONS = 4
SMALL = proto_body(floats(3))


@pytest.fixture(scope="module")
def native(tmp_path_factory, secrets):
    flags = "--grpc_transport=native", "--request_timeout=1", f"--max_connections={CONNECTIONS}"
    with running_echo(
        tmp_path_factory.mktemp("native"), *secrets.flags("_", "tls_cert", "tls_key"), *flags
    ) as server:
        yield server


def test_a_message_that_never_comes_loses_its_connection(native, secrets):
    with secrets.channel(native.grpc_port) as channel:
        finished = threading.Event()
        silent = channel.stream_unary(METHOD).future(iter(finished.wait, True), PATIENCE)
        assert silent.code() == grpc.StatusCode.UNAVAILABLE
        finished.set()


def test_idle_connections_make_way(native, secrets):
    with contextlib.ExitStack() as stack:
        channels = [stack.enter_context(secrets.channel(native.grpc_port)) for _ in range(2 * CONNECTIONS)]
        assert {call(channel, METHOD, SMALL).code().name for channel in channels} == {"OK"}
        assert len([each for each in native.gateway.net_connections() if each.raddr]) <= CONNECTIONS


def test_sizes(native, secrets):
    with secrets.channel(native.port) as channel:
        for compression in (grpc.Compression.NoCompression, grpc.Compression.Gzip):
            refused = channel.unary_unary(METHOD).future(
                bytes(MAX_BODY + 1), PATIENCE, compression=compression
            )
            assert refused.code() == grpc.StatusCode.RESOURCE_EXHAUSTED, refused.details()
        assert call(channel, METHOD, SMALL, padding="a" * 60_000).code() == grpc.StatusCode.OK
        assert call(channel, METHOD, SMALL, padding="a" * 66_000).code() == grpc.StatusCode.UNAVAILABLE
