"""Certificates and tokens that are wrong at the start, and ones that are renewed later."""

import datetime
import os
import signal
import ssl

import grpc
import pytest
from cryptography.hazmat.primitives import serialization

from serving.commands.serve import main
from serving.core.security import checked_security
from serving.core.tokens import Tokens
from tests.protocol.frames import read
from tests.protocol.helpers import PROTO, request
from tests.security.conftest import running_echo
from tests.security.helpers import PING, USER, Secrets, TlsWire, bearer, call, send
from tests.security.test_tokens import NO_AUTHORITY, SMALL, frame
from tests.support.clients import METHOD
from tests.support.onnx_models import write_onnx_linear
from tests.support.server import free_port, wait_until


def expire(own: Secrets) -> None:
    own.issue(own.cert, own.key, not_after=datetime.datetime(2020, 5, 17))


def lock_key(own: Secrets) -> None:
    key = serialization.load_pem_private_key(own.key.read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    own.key.write_bytes(key.private_bytes(*form, serialization.BestAvailableEncryption(b"password")))


def cut_chain(own: Secrets) -> None:
    own.cert.write_bytes(own.cert.read_bytes() + own.ca.read_bytes()[:300])


def pipe_tokens(own: Secrets) -> None:
    own.tokens.unlink()
    os.mkfifo(own.tokens)


FAULTS = {
    "server.pem is cut short": cut_chain,
    "tokens must be a plain file": pipe_tokens,
    "server.pem: No such file": lambda own: own.cert.unlink(),
    "server.pem holds no whole certificate": lambda own: own.cert.write_bytes(own.cert.read_bytes()[:-90]),
    "server.key holds no usable private key": lambda own: own.key.write_bytes(own.cert.read_bytes()),
    "is not that of the first certificate": lambda own: own.key.write_bytes(own.client_key.read_bytes()),
    "expired on 2020-05-17": expire,
    "has a password": lock_key,
    "ca.pem holds no whole certificate": lambda own: own.ca.write_text(""),
    "tokens holds no token": lambda own: own.tokens.write_text("# none yet\n"),
    "line 1 of": lambda own: own.tokens.write_text(USER, "utf-16"),
    "line 2 of": lambda own: own.admin_tokens.write_text(f"first\nBearer {USER}"),
}


@pytest.fixture
def complaint(tmp_path, capsys, monkeypatch):
    def start(*flags) -> str:
        monkeypatch.setattr("serving.supervisor.supervisor.serve", lambda _: pytest.fail("it started"))
        with pytest.raises(SystemExit):
            main(["--model", str(tmp_path), *flags])
        return capsys.readouterr().err

    return start


@pytest.mark.parametrize("words", FAULTS)
def test_a_bad_file_refuses_to_start(tmp_path, complaint, words):
    FAULTS[words](own := Secrets(tmp_path))
    said = complaint(*own.flags("_"))
    assert words in said and USER not in said


def test_half_a_setting_turns_nothing_off(secrets, complaint):
    for names in (["tls_cert"], ["tls_key"], ["tls_client_ca"]):
        assert "needs both" in complaint(*secrets.flags("_", *names))
    assert "is empty" in complaint("--token_file=")


def test_one_file_from_windows_may_hold_both_certificate_and_key(secrets, tmp_path):
    both = tmp_path / "both.pem"
    text = f"{secrets.key.read_text()}Bag Attributes\n{secrets.cert.read_text()}"
    both.write_text(text, "utf-8-sig", newline="\r\n")
    assert checked_security(str(both), str(both)).tls.files == [str(both)] * 2


def test_token_files_from_windows_may_be_joined(tmp_path):
    (file := tmp_path / "tokens").write_bytes(b"".join(f"{own}\r\n".encode("utf-8-sig") for own in "ab"))
    assert b"a" in Tokens(str(file)) and b"b" in Tokens(str(file))


def test_the_clients_authority_need_not_be_a_root(tmp_path):
    own = Secrets(tmp_path / "secrets")
    root, own.authority = own.authority, own.authority.create_child_ca()
    own.authority.cert_pem.write_to_path(issuer := tmp_path / "issuer.pem")
    with running_echo(
        tmp_path, *own.flags("_", "tls_cert", "tls_key"), f"--tls_client_ca={issuer}"
    ) as server:
        for authority, code in ((own.authority, "OK"), (root, "UNAVAILABLE")):
            own.authority = authority
            own.issue(own.client_cert, own.client_key)
            with own.channel(server.port) as shared, own.channel(server.grpc_port) as direct:
                assert [call(channel, METHOD, SMALL).code().name for channel in (shared, direct)] == [
                    code
                ] * 2


def test_a_gateway_is_replaced_while_the_files_are_wrong(serve, tmp_path):
    own, grpc_port = Secrets(tmp_path / "secrets"), free_port()
    flags = ("--engine=onnxruntime", "--gateways=1", f"--grpc_port={grpc_port}", *own.flags("_"))
    server = serve(write_onnx_linear(tmp_path / "model"), *flags)

    def statuses() -> list[int]:
        return [
            send(server.port, own.context(), "GET", "/v2", None, bearer(token)).status
            for token in (USER, "fresh")
        ]

    own.tokens.write_text("fresh")
    wait_until(lambda: statuses() == [401, 200])
    own.key.write_text("half a key")
    server.expect("server.key .* stays in use")
    own.tokens.unlink()
    server.expect("tokens: No such file.* stays in use")
    os.kill(server.status()["gateway_pids"][0], signal.SIGKILL)
    server.expect("starting another")
    assert statuses() == [401, 200]
    with own.channel(grpc_port) as channel:
        assert call(channel, "/inference.GRPCInferenceService/ServerMetadata", b"", "fresh").result()
    assert "Traceback" not in server.log


def test_renewed_files_need_no_restart(tmp_path):
    old, new = Secrets(tmp_path / "old"), Secrets(tmp_path / "new")
    new.tokens.write_text("fresh")
    (mount := tmp_path / "mount").symlink_to("old")
    flags = [flag.replace(str(tmp_path / "old"), str(mount)) for flag in old.flags("_")]

    def grpc_codes(own: Secrets, token: str) -> set[grpc.StatusCode]:
        with own.channel(server.port) as shared, own.channel(server.grpc_port) as direct:
            return {call(channel, METHOD, SMALL, token).code() for channel in (shared, direct)}

    with (
        running_echo(tmp_path, *flags) as server,
        TlsWire(server.port, old.context()) as http,
        TlsWire(server.port, old.context()) as brpc,
    ):
        http.send(asked := request(SMALL, PROTO | bearer(USER)))
        brpc.send(frame(SMALL, USER.encode()))
        assert (http.reply().status, read(brpc).code) == (200, 0)
        assert grpc_codes(old, USER) == {grpc.StatusCode.OK}

        (tmp_path / "next").symlink_to("new")  # as Kubernetes renews a mounted secret
        (tmp_path / "next").replace(mount)
        wait_until(lambda: server.log.count("renewed from") == 2)
        assert grpc_codes(new, "fresh") == {grpc.StatusCode.OK}
        assert grpc_codes(old, "fresh") == {grpc.StatusCode.UNAVAILABLE}
        with pytest.raises(ssl.SSLError):
            send(server.port, old.context(), "GET", "/v2/health/live")
        http.send(asked + PING)  # open connections stay, but a revoked token is no use on them
        brpc.send(frame(SMALL))
        assert (http.reply().status, http.reply().status, read(brpc).code) == (401, 200, NO_AUTHORITY)

        new.key.write_text("half a key")
        new.tokens.write_text("")
        wait_until(lambda: "stays in use" in server.log and server.log.count("renewed from") == 3)
        assert grpc_codes(new, "fresh") == {grpc.StatusCode.UNAUTHENTICATED}
