"""A client's call, from its arrival to its reply: its id, its lines in the log and its spans."""

import itertools
import logging
import re
import secrets
import time
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from monitor.log_lines import fields
from serving.core.errors import DeadlineExceeded, InternalError, ServingError
from serving.core.request import Cancellable, Predictor, Request, Response, Sink

if TYPE_CHECKING:
    from serving.gateway.tracing import Tracer

log = logging.getLogger(__name__)
access_log = logging.getLogger("serving.access")

# Fit for a header, for gRPC's metadata and for a word of a log line.
_USABLE_ID = re.compile(r"[!#-~]{1,128}")
_MAX_LOGGED_CHARACTERS = 256
_MAX_REASON_CHARACTERS = 4000

_id_template = f"{secrets.token_hex(6)}-%d"
_numbers = itertools.count()

# The dialects' code lies between a transport and the router, and need not know of visits.
current: ContextVar["Visit | None"] = ContextVar("visit", default=None)


def usable_id(text: str) -> str:
    return text if _USABLE_ID.fullmatch(text) else ""


class Record(Struct):
    """What the access log and the traces know of a visit. There is none while both are off."""

    is_logged: bool
    tracer: "Tracer | None"
    protocol: str
    call: str  # the method and the path
    peer: str
    carrier: dict[str, str]  # W3C's headers
    started_ns: int
    model: str = ""
    version: str = ""
    span: Any = None


class Visit(Struct, eq=False, kw_only=True):
    id: str = ""
    record: Record | None = None
    failure: str = ""  # the server's, once it is in the log

    def named(self) -> str:
        """An id is made late, since the message may yet bring one."""
        if not self.id:
            self.id = _id_template % next(_numbers)
        return self.id

    def request_ended(self, error: ServingError | None) -> None:
        """For a transport whose replies are out of sight."""

    def fail(self, model: str, reason: str, own_id: str = "") -> None:
        """`own_id` tells one of a stream's requests from the others."""
        self.failure = reason = reason[-_MAX_REASON_CHARACTERS:] or "no reason was given"
        request_id, model = self.named(), model[:_MAX_LOGGED_CHARACTERS]
        part = f" ({own_id})" if own_id and own_id != request_id else ""
        subject = f" for model {model!r}" if model else ""
        extra = fields(request_id=request_id, model=model, error=reason, trace_id=self._trace_id())
        log.warning("request %s%s%s failed: %r", request_id, part, subject, reason, extra=extra)

    def close(self, status: int | str, is_error: bool) -> None:
        """Needed only if there is a record."""
        record = self.record
        if record is None:
            return
        request_id, ms = self.named(), round((time.time_ns() - record.started_ns) / 1e6, 3)
        if record.tracer is not None and (record.span is not None or is_error):
            record.tracer.close(record, request_id, status, self.failure)
        if record.is_logged:
            facts = {
                "request_id": request_id,
                "peer": record.peer,
                "protocol": record.protocol,
                "call": record.call[:_MAX_LOGGED_CHARACTERS],
                "status": status,
                "duration_ms": ms,
                "model": record.model,
                "version": record.version,
                "trace_id": self._trace_id(),
            }
            quoted = {**facts, "call": repr(facts["call"]), "model": record.model and repr(record.model)}
            words = (f"{key}={value}" for key, value in quoted.items() if value != "")
            access_log.info("access %s", " ".join(words), extra=fields(**facts))
        self.record = None

    def _trace_id(self) -> str:
        context = self.record.span.get_span_context() if self.record and self.record.span else None
        return f"{context.trace_id:032x}" if context and context.trace_flags.sampled else ""


class _Watch(Struct, eq=False):
    """Stands before a request's sink. It holds no tensor, whose shared memory would stay taken."""

    sink: Sink
    visit: Visit | None
    model: str
    own_id: str

    def reply(self, response: Response) -> None:
        self.sink.reply(response)

    def end(self, error: ServingError | None) -> None:
        if error is not None and isinstance(error, InternalError | DeadlineExceeded):
            own_id = usable_id(self.own_id)
            (self.visit or Visit(id=own_id)).fail(self.model, str(error), own_id)
        self.sink.end(error)


class _RecordingWatch(_Watch, eq=False):
    record: Record

    def reply(self, response: Response) -> None:
        self.record.version = response.version
        self.sink.reply(response)

    def end(self, error: ServingError | None) -> None:
        super().end(error)
        if self.visit is not None:
            self.visit.request_ended(error)


class WatchedPredictor:
    def __init__(self, inner: Predictor) -> None:
        self._submit = inner.submit

    def submit(self, request: Request, sink: Sink) -> Cancellable:
        if request.parts > 1:  # a bundle's failure is not yet that of its parts
            return self._submit(request, sink)
        visit, name = current.get(), request.name
        if visit is not None:
            if name and not visit.id:
                visit.id = usable_id(name)
            if (record := visit.record) is not None:
                record.model = request.model[:_MAX_LOGGED_CHARACTERS]
                sink = _RecordingWatch(sink, visit, record.model, name, record)
                return self._submit(request, record.tracer.timed(record, sink) if record.tracer else sink)
        return self._submit(request, _Watch(sink, visit, request.model, name))
