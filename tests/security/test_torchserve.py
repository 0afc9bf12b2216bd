"""TorchServe's dialect: its own TLS settings, and our tokens in place of its keys."""

import json

import grpc
import pytest

pytest.importorskip("ts")

from serving.dialects.torchserve.proto import inference_pb2
from serving.dialects.torchserve.settings import build_parser, server_config
from tests.protocol.helpers import Wire, head
from tests.security.helpers import ADMIN, KEYSTORE_PASSWORD, USER, TlsWire, bearer, call, send
from tests.support.server import free_port
from tests.support.torchserve import Client, TorchServer, archive

INFERENCE = "/org.pytorch.serve.grpc.inference.InferenceAPIsService"
MANAGEMENT = "/org.pytorch.serve.grpc.management.ManagementAPIsService"
ASKED = inference_pb2.PredictionsRequest(model_name="probe", input={"do": b"str"}).SerializeToString()


@pytest.fixture(scope="module")
def server(tmp_path_factory, secrets):
    """Both HTTP APIs on one port, so that only the path tells the right."""
    home, ports = tmp_path_factory.mktemp("torchserve"), Client().ports
    archive(home / "store", "probe")
    address = f"https://127.0.0.1:{ports['inference']}"
    with TorchServer(
        home,
        *("--models=all", "--ncs", "--enable-model-api", "--gateways=1"),
        *secrets.flags("-", "token_file", "admin_token_file"),
        ports=ports,
        inference_address=address,
        management_address=address,
        enable_grpc_ssl="true",
        keystore=secrets.keystore(secrets.cert, secrets.key),
        keystore_pass=KEYSTORE_PASSWORD,
        default_workers_per_model=1,
        cors_allowed_origin="*",
    ) as started:
        yield started
        assert not (home / "key_file.json").exists()
        assert not any(word in started.log for word in ("Traceback", USER, ADMIN, KEYSTORE_PASSWORD))


def test_rights_over_https(server, secrets):
    def ask(method: str, path: str, token: str | None, **headers):
        return send(server.port, secrets.context(False), method, path, b"", bearer(token) | headers)

    seen = json.loads(ask("POST", "/predictions/probe", USER, **{"X-Do": "headers"}).body)
    assert seen["X-Do"] == "headers" and "authorization" not in seen
    refused = ask("POST", "/predictions/probe", None)
    assert (refused.status, json.loads(refused.body)["type"]) == (401, "InvalidKeyException")
    for method, path in (
        ("POST", "/models?url=probe.mar&model_name=second"),
        ("DELETE", "/models/probe"),
        ("PUT", "/%6dodels/probe/1.0/set-default"),
        ("GET", "/models"),
        ("GET", "/not/a/known/path"),
    ):
        assert [ask(method, path, token).status for token in (None, USER)] == [401, 403]
    assert ask("PUT", "/models/probe/1.0/set-default", ADMIN).status == 200
    assert ask("OPTIONS", "/predictions/probe", None, origin="https://a.example").status == 200
    assert ask("GET", "/ping", None).status == send(server.port, None, "GET", "/ping").status == 200
    assert server.send("metrics", "GET", "/metrics").status == 200


def test_rights_over_grpc(server, secrets):
    with secrets.channel(server.ports["grpc_inference"], certified=False) as channel:
        assert b"Healthy" in call(channel, f"{INFERENCE}/Ping").result()
        for method in ("Predictions", "StreamPredictions", "StreamPredictions2"):
            assert "héllo".encode() in call(channel, f"{INFERENCE}/{method}", ASKED, USER).result()
            refused = call(channel, f"{INFERENCE}/{method}", ASKED)
            assert refused.code() == grpc.StatusCode.UNAUTHENTICATED
            assert refused.details().endswith("\nInvalidKeyException")
    with secrets.channel(server.ports["grpc_management"], certified=False) as channel:
        codes = [
            call(channel, f"{MANAGEMENT}/ListModels", b"", each).code().name for each in (None, USER, ADMIN)
        ]
        assert codes == ["UNAUTHENTICATED", "PERMISSION_DENIED", "OK"]


def test_max_request_size_refuses_before_an_upload(server, secrets):
    with TlsWire(server.port, secrets.context(False)) as wire:
        wire.send(head(7 << 20, bearer(USER), "POST /predictions/probe HTTP/1.1"))
        reply = wire.reply()
        assert reply.status == 413 and b"max_request_size, 6553500" in reply.body
    with secrets.channel(server.ports["grpc_inference"], certified=False) as channel:
        refused = call(channel, f"{INFERENCE}/Predictions", bytes(7 << 20), USER)
        assert refused.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and "6553500" in refused.details()


def test_its_own_keys_are_asked_for_before_an_upload(tmp_path, secrets):
    tls = {"certificate_file": secrets.cert, "private_key_file": secrets.key}
    management = free_port()
    with TorchServer(
        tmp_path, "--gateways=1", management_address=f"https://127.0.0.1:{management}", **tls
    ) as server:
        with Wire(server) as wire:
            wire.send(head(200 << 20, {}, "POST /predictions/probe HTTP/1.1"))
            assert json.loads(wire.reply().body)["type"] == "InvalidKeyException"
        key = json.loads((tmp_path / "key_file.json").read_text())["management"]["key"]
        assert send(management, secrets.context(False), "GET", "/models", None, bearer(key)).status == 200


@pytest.mark.parametrize(
    ("lines", "flags", "words"),
    [
        ("keystore={store}\nkeystore_pass=wrong\nenable_grpc_ssl=true", (), "its password is wrong"),
        ("keystore={store}\nkeystore_type=JKS\nenable_grpc_ssl=true", (), "must be PKCS12"),
        ("management_address=https://127.0.0.1:8080", ("tls_cert", "tls_key"), "both need https"),
        ("", ("admin_token_file",), "would leave predictions open"),
    ],
)
def test_what_is_unsafe_or_wrong_refuses_to_start(tmp_path, secrets, lines, flags, words):
    (config := tmp_path / "config").write_text(
        lines.format(store=secrets.keystore(secrets.cert, secrets.key))
    )
    given = [
        f"--model-store={tmp_path}",
        f"--ts-config={config}",
        *(secrets.flags("-", *flags) if flags else ()),
    ]
    with pytest.raises(ValueError, match=words):
        server_config(build_parser("torchserve").parse_args(given))
