"""The chart's rendered commands, mounts and probes, run for real."""

import json
from pathlib import Path

import grpc
import pytest
import requests
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.cluster.chart import render
from tests.cluster.pod import Pod
from tests.cluster.releases import ask, publish, write_release
from tests.support.program import PATIENCE, run
from tests.support.server import wait_until

COMMANDS = {"paddle": "serve", "triton": "triton", "torchserve": "torchserve"}
ADDRESS = "127.0.0.2"  # stands for the pod's


def host_path(folder: Path) -> dict:
    return {"hostPath": {"path": str(folder)}}


@pytest.mark.parametrize("dialect", COMMANDS)
def test_a_pod_with_every_protection_follows_its_store_and_stops_in_order(dialect, tmp_path):
    command, store, key = COMMANDS[dialect], tmp_path / "remote", tmp_path / "key"
    assert run("serving.cli", "publish", "--new_key", key).returncode == 0
    publish(command, store, 1, "--private_key", key)
    authority = trustme.CA()
    own, client = authority.issue_cert(ADDRESS), authority.issue_cert("client")
    authority.cert_pem.write_to_path(ca := str(tmp_path / "ca.pem"))
    client.private_key_and_cert_chain_pem.write_to_path(certificate := str(tmp_path / "client.pem"))
    secrets = {
        "login": {"STORE": b"/the store"},
        "signer": {"public.pem": Path(f"{key}.pub").read_bytes()},
        "bearers": {"tokens": b"guest\n", "admin-tokens": b"owner\n"},
        "certificate": {
            "tls.crt": own.cert_chain_pems[0].bytes(),
            "tls.key": own.private_key_pem.bytes(),
            "ca.crt": authority.cert_pem.bytes(),
        },
    }
    values = {
        "dialect": dialect,
        "monitor": {
            "remotePath": "${STORE}",
            "args": ["--interval=0.3"],
            "envSecret": "login",
            "publicKeySecret": "signer",
        },
        "server": {"stopDelaySeconds": 3},
        "tls": {"secret": "certificate", "verifyClients": True},
        "tokens": {"secret": "bearers", "admin": True},
        "extraVolumes": [{"name": "store", **host_path(store)}],
        "extraVolumeMounts": [{"name": "store", "mountPath": "/the store", "readOnly": True}],
    }
    with Pod(render(values), secrets, tmp_path) as pod:
        pod.start()

        def answer(token: str = "guest", cert: str | None = certificate) -> float:
            headers = {"Authorization": f"Bearer {token}"}
            return ask(
                command, f"https://{ADDRESS}:{pod.ports['http']}", headers=headers, cert=cert, verify=ca
            )

        assert answer() == answer("owner") == 1
        with pytest.raises(AssertionError, match="401"):
            answer("stranger")
        with pytest.raises(requests.ConnectionError):
            answer(cert=None)
        pems = authority.cert_pem, client.private_key_pem, client.cert_chain_pems[0]
        credentials = grpc.ssl_channel_credentials(*(pem.bytes() for pem in pems))
        with grpc.secure_channel(
            f"{ADDRESS}:{pod.ports['grpc']}", credentials, [("grpc.enable_http_proxy", 0)]
        ) as channel:
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), PATIENCE)
        assert health.status == health.SERVING
        metrics = f"http://{ADDRESS}:{pod.ports['metrics']}/metrics"
        assert "# TYPE" in requests.get(metrics, timeout=PATIENCE).text
        assert "hotserve_" in requests.get(f"{metrics}/hotserve", timeout=PATIENCE).text

        server = pod.process("server")
        assert 0 not in server.uids()
        mounts = [line.split() for line in Path(f"/proc/{server.pid}/mounts").read_text().splitlines()]
        assert {"/", "/models"} <= {mount[1] for mount in mounts if "ro" in mount[3].split(",")}

        publish(command, store, 2, "--private_key", key)
        wait_until(lambda: answer() == 2)
        assert pod.passes("readinessProbe")

        pod.stop()
        wait_until(lambda: not pod.passes("readinessProbe"))
        assert pod.passes("livenessProbe")
        assert answer() == 2
        assert pod.statuses() == {0}
        assert all(json.loads(line) for line in (pod.log("server") + pod.log("monitor")).splitlines())


def test_a_pod_serves_a_volume_without_a_monitor(tmp_path):
    models = write_release("torchserve", tmp_path / "volume", 7)
    server = {"properties": {"max_request_size": 65535000, "default_workers_per_model": 1}}
    with Pod(
        render({"dialect": "torchserve", "modelVolume": host_path(models), "server": server}), {}, tmp_path
    ) as pod:
        pod.start()
        assert [each["name"] for each in pod.spec["containers"]] == ["server"]
        assert ask("torchserve", f"http://{ADDRESS}:8080") == 7
        assert (
            requests.post(
                f"http://{ADDRESS}:8080/predictions/constant", bytes(7 << 20), timeout=PATIENCE
            ).json()
            == 7
        )
        with pytest.raises(requests.ConnectionError):
            requests.get(f"http://{ADDRESS}:8081/models", timeout=PATIENCE)
