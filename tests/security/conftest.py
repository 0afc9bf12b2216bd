import contextlib

import psutil
import pytest

from tests.protocol.conftest import ECHO, ECHO_CONFIG
from tests.protocol.helpers import MAX_BODY
from tests.security.helpers import ADMIN, KEYSTORE_PASSWORD, USER, Secrets
from tests.support.onnx_models import write_onnx
from tests.support.server import Server, free_port


@contextlib.contextmanager
def running_echo(home, *flags):
    """x [N] to same, minus and sum, behind one gateway that must outlive the tests."""
    model, grpc_port = write_onnx(home / "echo", ECHO), free_port()
    (model / "serving_server_conf.prototxt").write_text(ECHO_CONFIG)
    flags = ("--engine", "onnxruntime", "--gateways", 1, "--thread", 1, "--max_body_size", MAX_BODY, *flags)
    with Server(model, home, "--grpc_port", grpc_port, *flags) as server:
        server.version, server.grpc_port = server.next_live(), grpc_port
        (pid,) = server.status()["gateway_pids"]
        server.gateway = psutil.Process(pid)
        yield server
        assert not any(word in server.log for word in ("Traceback", USER, ADMIN))
        assert server.process.poll() is not None or server.status()["gateway_pids"] == [pid]


@pytest.fixture(scope="package")
def secrets(tmp_path_factory):
    return Secrets(tmp_path_factory.mktemp("密钥 files"))


@pytest.fixture(scope="package")
def locked(tmp_path_factory, secrets):
    """With mutual TLS and both kinds of token."""
    with running_echo(tmp_path_factory.mktemp("locked"), *secrets.flags("_")) as server:
        yield server


@pytest.fixture(scope="module")
def locked_for_java(tmp_path_factory):
    """What clients/java's LockedServerTest reads. The JVM may have no encoding for Chinese paths."""
    home = tmp_path_factory.mktemp("locked")
    own = Secrets(home / "secrets")
    with running_echo(home, *own.flags("_")) as server:
        keystore = own.keystore(own.client_cert, own.client_key)
        yield {
            "port": server.port,
            "ca": own.ca,
            "keystore": keystore,
            "password": KEYSTORE_PASSWORD,
            "token": USER,
        }
