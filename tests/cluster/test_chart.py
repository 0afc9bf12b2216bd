"""The chart against Helm and a real Kubernetes API server, which has no nodes."""

import json
import subprocess
import uuid

import pytest
import trustme

from tests.cluster.chart import CHART, helm, render
from tests.cluster.tools import tool
from tests.remotes.daemon import Daemon
from tests.support.program import PATIENCE
from tests.support.server import wait_until

FOLLOWING = {"monitor": {"remotePath": "s3://models/ocr"}}
EVERYTHING = {
    "monitor": {"remotePath": "https://example.com/a b", "envSecret": "login", "publicKeySecret": "signer"},
    "server": {"gpus": 2, "args": ["--probation=30"], "env": [{"name": "TZ", "value": "UTC"}]},
    "tls": {"secret": "certificate", "verifyClients": True},
    "tokens": {"secret": "bearers", "admin": True},
    "autoscaling": {"enabled": True},
    "disruptionBudget": {"maxUnavailable": "25%"},
    "imagePullSecrets": [{"name": "registry"}],
    "nodeSelector": {"pool": "gpu"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    "podLabels": {"team": "1"},
    "podAnnotations": {"note": "a: b"},
    "serviceAccountName": "models",
}
FROM_A_VOLUME = {"modelVolume": {"persistentVolumeClaim": {"claimName": "models"}}}


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    home, token, authority = tmp_path_factory.mktemp("kubernetes"), uuid.uuid4().hex, trustme.CA()
    authority.cert_pem.write_to_path(home / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := home / "own.pem")
    (home / "tokens.csv").write_text(f"{token},test,1,system:masters\n")
    config = {
        "clusters": [
            {"name": "c", "cluster": {"server": "https://127.0.0.1:6443", "certificate-authority": "ca.pem"}}
        ],
        "users": [{"name": "u", "user": {"token": token}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    (home / "config").touch(0o600)
    (home / "config").write_text(json.dumps(config))
    flags = f"""--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1
        --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 --token-auth-file=../tokens.csv
        --tls-cert-file=../{pem.name} --tls-private-key-file=../{pem.name} --service-account-issuer=test
        --service-account-key-file=../{pem.name} --service-account-signing-key-file=../{pem.name}
        --disable-admission-plugins=ServiceAccount"""
    etcd = [
        tool("etcd"),
        "--listen-client-urls=http://127.0.0.1:2379",
        "--advertise-client-urls=http://127.0.0.1:2379",
    ]

    def call(*arguments: str, given: dict | None = None) -> subprocess.CompletedProcess:
        command = [tool("kubectl"), *arguments]
        return subprocess.run(
            command, input=json.dumps(given), capture_output=True, text=True, timeout=PATIENCE
        )

    with (
        pytest.MonkeyPatch.context() as patch,
        Daemon(etcd, 2379, home / "etcd"),
        Daemon([tool("kube-apiserver"), *flags.split()], 6443, home / "api"),
    ):
        patch.setenv("KUBECONFIG", str(home / "config"))
        patch.setenv("HOME", str(home))
        wait_until(lambda: call("get", "--raw", "/readyz").returncode == 0)
        labelled = call("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
        assert labelled.returncode == 0, labelled.stderr
        yield call


@pytest.mark.parametrize("dialect", ["paddle", "triton", "torchserve"])
def test_kubernetes_takes_the_chart_and_its_pod_under_the_restricted_standard(kubectl, dialect):
    for values in FOLLOWING, EVERYTHING, FROM_A_VOLUME:
        values = {"dialect": dialect, **values}
        for step in ["lint", "--strict", CHART], ["upgrade", "--install", dialect, CHART]:
            done = helm(*step, values=values)
            assert done.returncode == 0, done.stdout + done.stderr
        objects = render(values)
        template = objects["Deployment"]["spec"]["template"]
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            **template,
            "metadata": {"name": "a", **template["metadata"]},
        }
        every = {"apiVersion": "v1", "kind": "List", "items": [pod, *objects.values()]}
        done = kubectl(
            "create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-", given=every
        )
        assert done.returncode == 0, done.stderr


def test_gpus_and_autoscaling_reach_the_objects():
    objects = render(EVERYTHING)
    spec = objects["Deployment"]["spec"]
    server, monitor = spec["template"]["spec"]["containers"]
    assert server["resources"]["limits"] == {"nvidia.com/gpu": 2}
    assert "--gpu_ids=0,1" in server["args"]
    assert "limits" not in monitor["resources"] and "envFrom" not in server
    assert "replicas" not in spec  # or each upgrade would undo the autoscaler's work
    assert (
        objects["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]["name"]
        == objects["Deployment"]["metadata"]["name"]
    )
    assert objects["PodDisruptionBudget"]["spec"]["selector"] == spec["selector"]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({}, "either monitor.remotePath or modelVolume"),
        (FOLLOWING | FROM_A_VOLUME, "either monitor.remotePath or modelVolume"),
        (FOLLOWING | {"dialect": "tritan"}, "dialect"),
        (FOLLOWING | {"tokens": {"secrets": "bearers"}}, "secrets"),
        (FOLLOWING | {"tls": {"verifyClients": True}}, "needs tls.secret"),
    ],
)
def test_wrong_values_are_refused(values, complaint):
    done = helm("template", CHART, values=values)
    assert done.returncode and complaint in done.stderr
