"""Reading metrics, JSON logs and traces."""

import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.server import wait_until
from tests.support.v2 import Call, send

PROMPT_SPANS = {"OTEL_BSP_SCHEDULE_DELAY": "20"}


def program(name: str) -> str:
    """Skips the test without it, except in CI."""
    if (path := shutil.which(name)) is None and not os.environ.get("CI"):
        pytest.skip(f"{name} is not installed")
    assert path
    return path


class Scrape:
    def __init__(self, port: int, path: str = "/metrics/hotserve") -> None:
        reply = send(port, Call(path))
        assert reply.status == 200, reply.body
        self.text = reply.body.decode()
        families = list(text_string_to_metric_families(self.text))
        self.samples = [sample for family in families for sample in family.samples]
        self.counts = {
            (sample.name, *sorted(sample.labels.items())): sample.value
            for family in families
            for sample in family.samples
            if family.type != "gauge"
        }

    def of(self, name: str, **labels: str) -> list:
        return [
            s for s in self.samples if s.name == f"hotserve_{name}" and labels.items() <= s.labels.items()
        ]

    def __call__(self, name: str, **labels: str) -> float:
        (sample,) = self.of(name, **labels)
        return sample.value

    def check_with_promtool(self) -> None:
        command = [program("promtool"), "check", "metrics"]
        done = subprocess.run(command, input=self.text, capture_output=True, text=True)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")


def entries(server, **wanted) -> list[dict]:
    """Waits for at least one. Every line of the log must be JSON."""
    return wait_until(
        lambda: [entry for entry in map(json.loads, list(server.lines)) if wanted.items() <= entry.items()]
    )


class Span(NamedTuple):
    name: str
    trace: str
    id: str
    parent: str
    start: int
    end: int
    error: str | None
    attributes: dict


def _values(attributes) -> dict:
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Receiver(ThreadingHTTPServer):
    """OTLP over HTTP, read with OpenTelemetry's own messages."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Export)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans: list[Span] = []
        self.headers, self.resource = {}, {}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_) -> None:
        self.shutdown()
        self.server_close()

    def trace_of(self, request_id: str) -> list[Span]:
        """By their starts. The call's own span is the last to be sent."""
        own = wait_until(
            lambda: [span for span in self.spans if span.attributes.get("hotserve.request_id") == request_id]
        )
        return sorted((span for span in self.spans if span.trace == own[0].trace), key=lambda s: s.start)


class _Export(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        assert (self.path, self.headers["content-type"]) == ("/v1/traces", "application/x-protobuf")
        message = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
        (sent,) = message.resource_spans
        self.server.headers, self.server.resource = self.headers, _values(sent.resource.attributes)
        self.server.spans += [
            Span(
                span.name,
                *(each.hex() for each in (span.trace_id, span.span_id, span.parent_span_id)),
                span.start_time_unix_nano,
                span.end_time_unix_nano,
                span.status.message if span.status.code == span.status.STATUS_CODE_ERROR else None,
                _values(span.attributes),
            )
            for scope in sent.scope_spans
            for span in scope.spans
        ]
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_) -> None:
        pass
