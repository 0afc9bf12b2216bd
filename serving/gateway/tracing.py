"""OpenTelemetry's spans. Only a gateway that has an endpoint for them imports this."""

import time
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from serving.core.errors import ServingError
from serving.core.request import Response, Sink
from serving.gateway.visits import Record

_MAX_ATTRIBUTE_CHARACTERS = 1000


def _text(text: str) -> str:
    """Protobuf takes no lone surrogate, and one would cost a whole batch of spans."""
    return text[:_MAX_ATTRIBUTE_CHARACTERS].encode(errors="backslashreplace").decode()


class Tracer:
    """Spans wait in a bounded queue for a thread, so a receiver that is slow or gone delays no request."""

    def __init__(self, endpoint: str, share: float) -> None:
        if not urlsplit(endpoint).path.strip("/"):
            endpoint = f"{endpoint.rstrip('/')}/v1/traces"
        own = Resource.create({"service.name": "hotserve"})
        self._provider = TracerProvider(
            ParentBasedTraceIdRatio(share),
            own.merge(OTELResourceDetector().detect()),
            shutdown_on_exit=False,
            span_limits=SpanLimits(max_attribute_length=_MAX_ATTRIBUTE_CHARACTERS),
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
        self._tracer = self._provider.get_tracer("hotserve")
        self._propagator = TraceContextTextMapPropagator()

    def flush(self) -> None:
        """Blocking."""
        self._provider.force_flush()

    def _open(self, record: Record) -> Span:
        """The visit's own span. A call that asks no model and does not fail never gets one."""
        if record.span is None:
            parent = self._propagator.extract(record.carrier, Context())
            record.span = self._tracer.start_span(
                record.protocol, parent, SpanKind.SERVER, start_time=record.started_ns
            )
        span: Span = record.span
        return span

    def close(self, record: Record, request_id: str, status: int | str, failure: str) -> None:
        span = self._open(record)
        if not span.is_recording():
            return
        if record.protocol == "http":
            method, _, path = record.call.partition(" ")
            facts = {"http.request.method": method, "url.path": path, "http.response.status_code": status}
            # A path that led to no model is a stranger's text, and would make names without end.
            span.update_name(f"{method} {_text(record.model)}" if record.version else method)
        else:
            method = record.call.lstrip("/")
            facts = {
                "rpc.system.name": record.protocol,
                "rpc.method": method,
                "rpc.response.status_code": status,
            }
            span.update_name(method)
        facts |= {
            "client.address": record.peer,
            "hotserve.request_id": request_id,
            "hotserve.model": _text(record.model),
            "hotserve.version": record.version,
        }
        span.set_attributes({key: value for key, value in facts.items() if value})
        if failure or status in (503, "UNAVAILABLE"):
            span.set_status(StatusCode.ERROR, _text(failure))
        span.end()

    def timed(self, record: Record, sink: Sink) -> Sink:
        span = self._open(record)
        return _Timed(self._tracer, span, record.model, sink) if span.is_recording() else sink


class _Timed:
    """Stands before a request's sink, and makes its spans from the times in the replies."""

    def __init__(self, tracer: trace.Tracer, parent: Span, model: str, sink: Sink, is_step: bool = False):
        self._tracer = tracer
        self._parent = parent
        self._context = trace.set_span_in_context(parent, Context())
        self._facts = {"hotserve.model": _text(model)}
        self._sink = sink
        self._is_step = is_step  # then the parent is the step's own span, and ends with it
        self._submitted_ns = time.time_ns()
        self._started_ns = self._ended_ns = 0

    def watch_step(self, name: str, model: str, sink: Sink) -> Sink:
        """A graph calls this on its own sink, if that has it."""
        span = self._tracer.start_span(f"step {_text(name)}", self._context)
        return _Timed(self._tracer, span, model, sink, is_step=True)

    def reply(self, response: Response) -> None:
        self._facts["hotserve.version"] = response.version
        self._started_ns = self._started_ns or response.run_started_us * 1000
        self._ended_ns = response.run_ended_us * 1000
        self._sink.reply(response)

    def end(self, error: ServingError | None) -> None:
        if self._started_ns > self._submitted_ns - 1000:  # an answer from the cache was run before
            started = max(self._started_ns, self._submitted_ns)
            self._child("queue", self._submitted_ns, started, None)
            self._child("run", started, max(started, self._ended_ns), error)
        elif error is not None:  # no reply has told when its run began, if it did
            self._child("queue and run", self._submitted_ns, time.time_ns(), error)
        if self._is_step:
            self._end(self._parent, time.time_ns(), error)
        self._sink.end(error)

    def _child(self, name: str, started_ns: int, ended_ns: int, error: ServingError | None) -> None:
        self._end(self._tracer.start_span(name, self._context, start_time=started_ns), ended_ns, error)

    def _end(self, span: Span, at_ns: int, error: ServingError | None) -> None:
        span.set_attributes(self._facts)
        if error is not None:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(StatusCode.ERROR, _text(str(error)))
        span.end(at_ns)
