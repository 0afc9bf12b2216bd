"""What a server tells about its work. Every dialect takes the same flags for this."""

import argparse
from collections.abc import Callable
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from serving.core.arguments import between
from serving.core.extras import require

METRICS_ROLE = "metrics"  # of the listener that has the metrics and the status page
USUAL_METRICS_PORT = 19393

# The last two are Triton's, and are text.
LogFormat = Literal["text", "json", "default", "ISO8601"]


class Observation(Struct, frozen=True):
    log_format: LogFormat = "text"
    access_log: bool = False
    request_ids: bool = True
    trace_endpoint: str | None = None
    trace_share: Annotated[float, Meta(ge=0, le=1)] = 1.0
    status_page: bool = True
    status_hosts: tuple[str, ...] = ()
    # For a dialect that has no such settings of its own.
    metrics_host: str | None = None
    metrics_port: Annotated[int, Meta(ge=1, le=65535)] | None = None

    def checked(self) -> "Observation":
        """Raises `ValueError`, with a message for the user."""
        if not self.request_ids and (self.access_log or self.trace_endpoint):
            raise ValueError("the access log and traces need request ids")
        for host in self.status_hosts:
            if not host or host.count(":") == 1 or set(host) & set("/*@[] "):
                raise ValueError(f"the status host {host!r} must be a bare name or address, without a port")
        if self.trace_endpoint is not None:
            parts = urlsplit(self.trace_endpoint)
            if "@" in parts.netloc:
                raise ValueError("put the trace endpoint's login in OTEL_EXPORTER_OTLP_HEADERS")
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("the trace endpoint must be an OTLP/HTTP URL, such as http://127.0.0.1:4318")
            try:
                require("opentelemetry.exporter.otlp.proto.http", "otel")
            except ImportError as error:
                raise ValueError(str(error)) from None
        return self


def _names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))


def add_observation_flags(parser: argparse.ArgumentParser, separator: str) -> None:
    """`separator` is what the dialect puts between the words of a flag."""
    group, defaults = parser.add_argument_group("logs, traces and the status page"), Observation()

    def flag(name: str, text: str, **settings: Any) -> None:
        field = name.removeprefix("no_")
        spelt = f"--{name.replace('_', separator)}"
        group.add_argument(spelt, dest=field, default=getattr(defaults, field), help=text, **settings)

    def valued(name: str, kind: Callable[[str], object], metavar: str, text: str) -> None:
        flag(name, text, type=kind, metavar=metavar)

    formats = ["text", "json", "default", "ISO8601"]
    flag("log_format", "of every process (default: text)", choices=formats, metavar="{text,json}")
    flag("access_log", "log a line for each call", action="store_true")
    flag("no_request_ids", "spare each call the work of having an id", action="store_false")
    valued("trace_endpoint", str, "URL", "send OpenTelemetry traces there, as in http://127.0.0.1:4318")
    valued("trace_share", between(float, 0, 1), "SHARE", "of the calls without a traceparent (default: 1)")
    flag("no_status_page", "keep the page off the metrics port", action="store_false")
    valued("status_hosts", _names, "NAME,...", "show the page to all who reach it by these names")
    if separator == "_":  # the other dialects have their own
        valued("metrics_port", between(int, 1, 65535), "PORT", "serve the metrics and the status page")
        valued("metrics_host", str, "ADDRESS", "the metrics port's address (default: 127.0.0.1)")


def read_observation(flags: argparse.Namespace) -> Observation:
    """Raises `ValueError`, with a message for the user."""
    given = {name: value for name, value in vars(flags).items() if name in Observation.__struct_fields__}
    if "metrics_host" not in given:  # then the port is the dialect's own flag
        given.pop("metrics_port", None)
    return Observation(**given).checked()
