"""Text logs, the monitor's, and the flags."""

import http.client
import json
import logging
import re
import signal
import socket
from contextlib import closing

import pytest

from monitor.log_lines import TextLines
from serving.dialects.paddle.settings import build_parser, server_config
from tests.observing.helpers import Receiver, Scrape
from tests.protocol import frames
from tests.protocol.helpers import channel
from tests.security.helpers import call
from tests.server.helpers import ZEROS
from tests.support import v2
from tests.support.clients import METHOD, PATH, pb, predict, request_fields
from tests.support.onnx_models import write_onnx_linear
from tests.support.program import run
from tests.support.server import free_port

ORT = ("--engine", "onnxruntime")
BODY = pb.Request(**request_fields(ZEROS)).SerializeToString()


def post(server, body: bytes = BODY, **headers) -> v2.Reply:
    return v2.send(server.port, v2.Call(PATH, body, {"content-type": "application/proto", **headers}))


def test_no_text_passes_for_an_entry():
    text = "a\n2030-01-01 ERROR forged\r\x1b[2J\u2028\x85\u202e\n    b"
    lines = TextLines("gateway").format(logging.makeLogRecord({"msg": text})).splitlines()
    assert lines[1:] == [r"    2030-01-01 ERROR forged\r\x1b[2J\u2028\x85\u202e", "        b"]


def test_the_access_log_as_text_and_spans_that_are_flushed_at_the_stop(serve, tmp_path):
    with Receiver() as receiver:
        flags = ["--access_log", "--log_format", "ISO8601", "--trace_endpoint", receiver.url]
        env = {"OTEL_BSP_SCHEDULE_DELAY": "600000"}
        server = serve(write_onnx_linear(tmp_path / "model"), *ORT, *flags, env=env)
        predict(server.port, ZEROS, log_id=77)
        assert re.fullmatch(
            rf"[\d-]+T[\d:.]+Z INFO gateway\[\d+\] access request_id=77 peer=127.0.0.1 protocol=http "
            rf"call='POST {PATH}' status=200 duration_ms=[\d.]+ model='model' "
            rf"version={server.first_version} trace_id=\w{{32}}\n",
            server.expect(" access "),
        )
        frames.call(server, frames.frame(BODY))
        server.expect("access .* protocol=baidu_std .* status=OK .* model='model'")
        v2.send(server.port, v2.Call("/v2/health/ready"))
        request_id = post(server, b"\xff", **{"x-request-id": "a status=200"}).headers["x-request-id"]
        assert " " not in request_id and "status=400" in server.expect(f"access request_id={request_id} ")
        server.process.send_signal(signal.SIGTERM)
        assert server.wait() == 0
        assert [span.name for span in receiver.trace_of("77")] == ["POST model", "queue", "run"]
        assert (server.log.count(" access "), receiver.resource["service.name"]) == (3, "hotserve")


def test_refusals_of_a_token_are_logged_and_counted(serve, tmp_path):
    (tokens := tmp_path / "tokens").write_text("known")
    flags = ["--access_log", "--token_file", tokens, "--metrics_port", port := free_port()]
    server = serve(write_onnx_linear(tmp_path / "model"), *ORT, *flags)
    with channel(server.port) as link:
        refused = call(link, METHOD, BODY, "mistyped", **{"x-request-id": "mine"})
        assert dict(refused.trailing_metadata())["x-request-id"] == "mine"
    server.expect(
        f"access request_id=mine (peer=127.0.0.1 )?protocol=grpc call='{METHOD}' status=UNAUTHENTICATED"
    )
    assert Scrape(port)("error_replies_total", protocol="grpc", status="UNAUTHENTICATED") == 1
    frames.call(server, frames.frame(BODY))
    server.expect("access .* protocol=baidu_std .* status=Unauthenticated")
    assert "mistyped" not in server.log


def test_sampling_and_a_receiver_that_is_gone(serve, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        flags = ["--trace_endpoint", url, "--trace_share", "0", "--access_log"]
        server = serve(write_onnx_linear(tmp_path / "model"), *ORT, *flags)
        assert post(server).status == 200 and "trace_id" not in server.expect(" access ")
        assert post(server, traceparent=f"00-{'a' * 32}-{'b' * 16}-01").status == 200
        server.expect(f" access .* trace_id={'a' * 32}")
        server.process.send_signal(signal.SIGTERM)
        assert server.wait() == 0


def test_without_ids_and_with_metrics_on_another_address(serve, tmp_path):
    flags = ["--no_request_ids", "--metrics_host", "127.0.0.2", "--metrics_port", port := free_port()]
    server = serve(write_onnx_linear(tmp_path / "model"), *ORT, *flags)
    reply = post(server, **{"x-request-id": "mine"})
    assert (reply.status, "x-request-id" in reply.headers) == (200, False)
    with closing(http.client.HTTPConnection("127.0.0.2", port)) as link:
        link.request("GET", "/metrics")
        assert b'hotserve_requests_total{model="model",outcome="ok"} 1.0' in link.getresponse().read()


def test_the_monitor_logs_json_without_secrets(tmp_path):
    remote = f"http://user:hunter22@127.0.0.1:{free_port()}/"
    done = run("serving.monitor", "--once", "--remote_path", remote, "--log_format", "json", cwd=tmp_path)
    logged = [json.loads(line) for line in done.stderr.splitlines()]
    assert {entry["role"] for entry in logged} == {"monitor"} and "hunter22" not in done.stderr
    assert any(entry["level"] == "ERROR" and "poll failed" in entry["message"] for entry in logged)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--trace_endpoint 127.0.0.1:4317", "OTLP/HTTP URL"),
        ("--trace_endpoint http://me:secret@127.0.0.1", "OTEL_EXPORTER_OTLP_HEADERS"),
        ("--access_log --no_request_ids", "need request ids"),
        ("--status_hosts box:19393", "without a port"),
    ],
)
def test_wrong_flags_are_named(flags, reason):
    with pytest.raises(ValueError, match=reason):
        server_config(build_parser("serve").parse_args(["--model", "m", *flags.split()]))


def test_without_the_extra_the_install_command_is_named(tmp_path):
    (tmp_path / "opentelemetry.py").write_text("raise ModuleNotFoundError(name='opentelemetry')")
    done = run("serving.serve", "--model", "m", "--trace_endpoint", "http://127.0.0.1:1", cwd=tmp_path)
    assert done.returncode == 2 and re.search("install the otel extra with `.*pip install", done.stderr)
