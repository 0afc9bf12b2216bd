"""Mutual TLS on the shared port and on gRPC's own, with stock clients and ours."""

import json
import shutil
import socket
import ssl
from pathlib import Path

import grpc
import numpy as np
import pytest

from serving.client import Client, Unauthorized, Unavailable
from serving.commands.predict import main as predict
from tests.protocol.helpers import MIB, PROTO, channel, floats, json_body, only_output, proto_body, request
from tests.security.helpers import PING, USER, Secrets, TlsWire, bearer, call, send
from tests.support.clients import METHOD, PATH

PORTS = ["port", "grpc_port"]


@pytest.fixture
def options(secrets):
    return {"ca_file": secrets.ca, "cert_file": secrets.client_cert, "key_file": secrets.client_key}


@pytest.mark.parametrize("size", [3, 3 * MIB])
@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_our_client(locked, options, transport, size):
    with Client(f"127.0.0.1:{locked.port}", transport=transport, token=USER, **options) as client:
        for _ in range(2):
            result = client.predict({"x": floats(size)}, "minus")
            assert np.array_equal(result["minus"], -floats(size)) and result.version == locked.version


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_our_client_tells_what_is_missing(locked, secrets, options, transport):
    def attempt(**given):
        with Client(f"127.0.0.1:{locked.port}", transport=transport, retries=0, **given) as client:
            client.predict({"x": floats(4 * MIB)})  # so that the refusal overtakes the upload

    with pytest.raises(Unauthorized, match="needs a token"):
        attempt(**options)
    with pytest.raises(Unavailable):
        attempt(token=USER, ca_file=secrets.ca)
    with pytest.raises(ValueError, match="a certificate and its key"):
        attempt(**options | {"key_file": secrets.key})


def test_the_predict_command(locked, options, tmp_path, monkeypatch, capsys):
    (file := tmp_path / "x.json").write_text("[1, 2]")
    monkeypatch.setenv("HOTSERVE_TOKEN", USER)
    flags = [f"--{name}={path}" for name, path in options.items()]
    assert predict([str(file), "--fetch=minus", f"--port={locked.port}", *flags], "predict") == 0
    assert "-2.0" in capsys.readouterr().out


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_curl_offers_h2_and_gets_http_1_1(locked, secrets):
    arguments = ("-H", f"Authorization: Bearer {USER}", "-d", json_body(floats(3), "sum").decode())
    arguments += ("-w", "\n%{http_version}", f"https://127.0.0.1:{locked.port}{PATH}")
    body, version = secrets.curl(*arguments).stdout.splitlines()
    assert (json.loads(body)["outputs"][0]["tensor"][0]["float_data"], version) == ([3], "1.1")
    assert secrets.curl(*arguments, certified=False).returncode != 0


@pytest.mark.parametrize(("offered", "chosen"), [(["h2", "http/1.1"], "http/1.1"), (["h2"], "h2")])
def test_alpn(locked, secrets, offered, chosen):
    context = secrets.context()
    context.set_alpn_protocols(offered)
    with TlsWire(locked.port, context) as wire:
        assert wire.socket.selected_alpn_protocol() == chosen


@pytest.mark.parametrize("port", PORTS)
def test_grpcio_needs_a_certificate(locked, secrets, tmp_path, port):
    port, body = getattr(locked, port), proto_body(floats(MIB))
    with secrets.channel(port) as good:
        assert np.array_equal(only_output(call(good, METHOD, body, USER).result()), floats(MIB))
    stranger = Secrets(tmp_path)
    stranger.ca = secrets.ca
    for bad in (secrets.channel(port, certified=False), stranger.channel(port), channel(port)):
        with bad:
            assert call(bad, METHOD, body, USER).code() == grpc.StatusCode.UNAVAILABLE


def test_a_client_is_told_why_its_handshake_failed(locked, secrets, tmp_path):
    stranger = Secrets(tmp_path)
    stranger.ca = secrets.ca
    for context, alert in {
        secrets.context(False): "certificate required",
        stranger.context(): "unknown ca",
    }.items():
        with TlsWire(locked.port, context) as wire, pytest.raises(ssl.SSLError, match=alert):
            wire.send(PING)
            wire.reply()


def test_pipelined_requests_and_a_clean_end(locked, secrets):
    headers, sizes = PROTO | bearer(USER), (3, MIB, 5, 9000)
    last = request(proto_body(floats(4 * MIB)), headers | {"Connection": "close"})
    context = secrets.context()
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with TlsWire(locked.port, context) as wire:
        wire.send(b"".join(request(proto_body(floats(size), "sum"), headers) for size in sizes))
        assert [only_output(wire.reply().body) for _ in sizes] == pytest.approx(
            [size * (size - 1) / 2 for size in sizes], rel=1e-3
        )
        wire.socket.suppress_ragged_eofs = False
        wire.send(last)
        assert np.array_equal(only_output(wire.reply().body), floats(4 * MIB)) and wire.has_ended()


def test_only_probes_are_answered_without_tls(locked):
    assert [send(locked.port, None, "GET", f"/v2/health/{each}").status for each in ("live", "ready")] == [
        200
    ] * 2
    for body in (proto_body(floats(3)), proto_body(floats(MIB))):
        reply = send(locked.port, None, "POST", PATH, body, PROTO | bearer(USER))
        assert (reply.status, reply.body) == (400, b"this port speaks TLS; use https://\n")


def test_a_broken_handshake_ends_only_its_connection(locked, secrets):
    with socket.create_connection(("127.0.0.1", locked.port)) as raw:
        raw.sendall(b"\x16\x03\x01\x00\x04" + bytes(100_000))
        assert raw.makefile("rb").read()[:1] == b"\x15"  # an alert
    assert send(locked.port, secrets.context(), "GET", "/v2/health/ready").status == 200


@pytest.mark.grpcio
def test_other_local_users_cannot_reach_grpc_behind_the_handshake(locked):
    addresses = [each.laddr for each in locked.gateway.net_connections("unix") if each.laddr]
    assert not [address for address in addresses if "hotserve-grpc" in address]
    assert Path(locked.state, "sockets").stat().st_mode & 0o777 == 0o700
