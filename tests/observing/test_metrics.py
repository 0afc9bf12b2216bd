import os
import signal

import psutil
import pytest

from serving.core.counters import LATENCY_BOUNDS_US
from serving.supervisor.timeline import quantile_ms
from tests.observing.helpers import Scrape
from tests.releases.helpers import HUGE, command, write_fragile, write_nan
from tests.server.helpers import ROWS, ZEROS, paused, read_answer, replace_model, send_unanswered, settle
from tests.support import v2
from tests.support.clients import Client, Refused, predict
from tests.support.onnx_models import write_onnx_linear
from tests.support.server import free_port, wait_until

ORT = ("--engine", "onnxruntime")
NAME = 'a "b" \\ 房价'


def test_counts_are_summed_and_outlast_gateways_workers_and_versions(serve, tmp_path):
    folder, port = write_onnx_linear(tmp_path / "model", 1), free_port()
    server = serve(folder, *ORT, "--gateways", "2", "--name", NAME, "--metrics_port", port)
    scrapes = []

    def scrape() -> Scrape:
        now = Scrape(port)
        assert not scrapes or all(now.counts[key] >= count for key, count in scrapes[-1].counts.items())
        scrapes.append(now)
        return now

    sockets = psutil.Process(server.process.pid).net_connections("inet")
    assert {link.laddr.ip for link in sockets if link.laddr.port == port} == {"127.0.0.1"}
    settle(server)
    for transport in ("json", "proto", "grpc") * 3:
        predict(server.port, ZEROS, transport=transport)
    with pytest.raises(Refused):
        predict(server.port, ZEROS, ["typo"], "grpc")
    now = scrape()
    outcomes = {each.labels["outcome"]: each.value for each in now.of("requests_total", model=NAME)}
    assert outcomes == {"ok": 10, "invalid": 1, "unavailable": 0, "cancelled": 0, "timeout": 0, "error": 0}
    assert now("error_replies_total", protocol="grpc", status="INVALID_ARGUMENT") == 1
    assert [now("batch_rows_bucket", le=bound) for bound in ("1", "2", "+Inf")] == [9, 10, 10]
    assert (now("batch_rows_sum"), now("request_duration_seconds_count"), now("runs_total")) == (11, 10, 10)
    assert 0 < now("run_seconds_total") < now("request_duration_seconds_sum")
    assert (now("swaps_total"), now("ready")) == (0, 1)
    assert 'pd_query_request_success_total{model="general",version="0"} 10.0' in Scrape(port, "/metrics").text

    gateways = server.status()["gateway_pids"]
    os.kill(gateways[0], signal.SIGKILL)
    server.expect("starting another")
    os.kill(server.workers()[0]["pid"], signal.SIGKILL)
    server.expect("lost a worker")
    predict(server.port, ROWS)
    replace_model(folder, write_nan)
    server.expect("is rejected")
    assert scrape()("model_behind") == 1
    replace_model(folder, write_onnx_linear, 2)
    second = server.next_live()
    now = scrape()
    assert (now("model_behind"), now("model_version_info", version=second), now("swaps_total")) == (0, 1, 1)
    command(server, "rollback")
    assert server.next_live() == server.first_version
    replace_model(folder, write_fragile, 3)
    server.next_live()
    wait_until(lambda: predict(server.port, HUGE) and scrape()("rollbacks_total", cause="automatic"))
    wait_until(lambda: scrape()("swaps_total") == 4)
    now = scrape()
    totals = ("gateway_restarts_total", "worker_restarts_total", "rejections_total")
    assert [now(name) for name in totals] == [1, 1, 1]
    assert [now("rollbacks_total", cause=cause) for cause in ("operator", "automatic")] == [1, 1]
    assert [each.labels["version"] for each in now.of("model_version_info")] == [server.first_version]
    now.check_with_promtool()


def test_the_queue_overload_timeouts_and_strangers_names(serve, tmp_path):
    port = free_port()
    flags = ["--max_queue", "2", "--request_timeout", "1.5", "--metrics_port", port]
    server = serve(write_onnx_linear(tmp_path / "model"), *ORT, *flags)
    worker = settle(server)["pid"]
    series = Scrape(port).counts.keys()
    with Client(server.port) as first, Client(server.port) as second, paused(worker):
        for client in (first, second):
            send_unanswered(client, ZEROS)
        assert Scrape(port)("queue_depth", model="model") == 2
        with pytest.raises(Refused, match="overloaded"):
            predict(server.port, ZEROS)
        assert [read_answer(client)[0] for client in (first, second)] == [504, 504]
    wait_until(lambda: Scrape(port)("queue_depth", model="model") == 0)
    for number in range(20):
        v2.send(server.port, v2.infer(f"stranger{number}", v2.given("x", "FP32", [[0] * 13])))
    now = Scrape(port)
    assert [now("requests_total", model="model", outcome=each) for each in ("unavailable", "timeout")] == [
        1,
        2,
    ]
    assert {key[0] for key in now.counts.keys() - series} == {"hotserve_error_replies_total"}
    assert "stranger" not in now.text and " access " not in server.log


def test_quantiles_come_from_their_buckets():
    counts = [0] * (len(LATENCY_BOUNDS_US) + 1)
    assert quantile_ms(counts, 0.5) is None
    counts[LATENCY_BOUNDS_US.index(2500)], counts[-1] = 90, 10
    assert (quantile_ms(counts, 0.45), quantile_ms(counts, 0.99)) == (2.0, 75_000)
