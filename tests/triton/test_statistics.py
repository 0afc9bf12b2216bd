"""Statistics and metrics, summed over two gateways."""

import pytest
import tritonclient.grpc

from tests.support.triton import TritonServer
from tests.support.v2 import Call, given, infer, send
from tests.support.wire_models import tensor, write_addsub, write_model

_COUNTING = """
    family = pb.MetricFamily("rows_seen", "Rows\\nseen", pb.MetricFamily.COUNTER)
    family.Metric({"kind": 'a "b"'}).increment(given["x"].size)
    return reply(y=1 // given["x"] + 1 // given["x"].item())
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("statistics")
    write_addsub(home / "models")
    config = tensor("input", "x", "INT32", "1") + tensor("output", "y", "INT32", "1")
    config += 'instance_group { kind: KIND_CPU } metric_tags { key: "team" value: "搜索" }'
    write_model(home / "models", "counting", config, _COUNTING)
    with TritonServer(home / "models", home, "--gateways=2") as started:
        port = started.wait_until_started().port
        for rows in (1, 3, 3, 9):  # the last is over the limit
            send(port, infer("addsub", *(given(name, "INT32", [[1, 2, 3, 4]] * rows) for name in "ab")))
        for value in (1, 1, 1, 1, 1, 0):  # the last raises
            send(port, infer("counting", given("x", "INT32", [value])))
        yield started


def test_statistics(server):
    first, second = send(server.port, Call("/v2/models/addsub/stats")).json["model_stats"]
    assert (first["version"], first["inference_count"], first["batch_stats"]) == ("1", 0, [])
    assert (second["version"], second["inference_count"], second["execution_count"]) == ("2", 7, 3)
    times = second["inference_stats"]
    assert [times[name]["count"] for name in ("success", "fail", "queue", "compute_infer")] == [3, 0, 3, 3]
    assert times["success"]["ns"] >= times["compute_infer"]["ns"] > 0
    assert [(each["batch_size"], each["compute_infer"]["count"]) for each in second["batch_stats"]] == [
        (1, 1),
        (3, 2),
    ]


def test_statistics_of_all_models_over_grpc(server):
    with tritonclient.grpc.InferenceServerClient(server.grpc_url) as client:
        stats = client.get_inference_statistics().model_stats
    failures = [(each.name, each.version, each.inference_stats.fail.count) for each in stats]
    assert failures == [("addsub", "1", 0), ("addsub", "2", 0), ("counting", "1", 1)]


def test_metrics(server):
    lines = send(server.metrics_port, Call("/metrics")).body.decode().splitlines()
    assert {
        "# TYPE nv_inference_request_success counter",
        'nv_inference_request_success{model="addsub",version="2"} 3.0',
        'nv_inference_count{model="addsub",version="2"} 7.0',
        'nv_inference_pending_request_count{model="addsub",version="2"} 0.0',
        'nv_inference_request_failure{_team="搜索",model="counting",reason="BACKEND",version="1"} 1.0',
        "# TYPE nv_cpu_memory_total_bytes gauge",
        "# TYPE rows_seen counter",
        r'rows_seen{kind="a \"b\""} 6.0',
    } <= set(lines)


def test_each_port_keeps_to_its_role(server):
    assert send(server.port, Call("/metrics")).status == 404
    assert send(server.metrics_port, Call("/v2/models/addsub")).status == 404
