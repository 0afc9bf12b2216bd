"""The flags of `tritonserver`, and ours beside them."""

import argparse
import re
from typing import Any

from serving.core.admission import add_admission_flags
from serving.core.arguments import Refuse, add_transport_flag, between
from serving.core.config import Limits
from serving.core.observation import add_observation_flags
from serving.core.policy import add_policy_flags
from serving.core.security import add_security_flags

DEFAULT_PORT = 8000

# Accepted, and named in a warning at the start.
_IDLE_FLAGS = """
    allow-sagemaker allow-vertex-ai backend-directory buffer-manager-thread-count cache-directory
    cuda-memory-pool-byte-size cuda-virtual-address-size enable-peer-access grpc-http2-max-ping-strikes
    grpc-http2-max-pings-without-data grpc-http2-min-recv-ping-interval-without-data
    grpc-infer-allocation-pool-size grpc-infer-response-compression-level grpc-infer-thread-count
    grpc-keepalive-permit-without-calls grpc-keepalive-time grpc-keepalive-timeout grpc-max-connection-age
    grpc-max-connection-age-grace grpc-max-response-pool-size
    host-policy http-thread-count log-error log-info log-warning metrics-config metrics-interval-ms
    min-supported-compute-capability model-load-gpu-limit model-load-retry-count model-load-thread-count
    pinned-memory-pool-byte-size rate-limit rate-limit-resource repoagent-directory reuse-grpc-port
    reuse-http-port sagemaker-port sagemaker-safe-port-range sagemaker-thread-count trace-config trace-count
    trace-file trace-level trace-log-frequency trace-rate vertex-ai-default-model vertex-ai-port
    vertex-ai-thread-count
"""
_REFUSED_IF_TRUE = {"--model-namespacing": "give the models different names"}


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "on", "1", "false", "off", "0"):
        raise argparse.ArgumentTypeError(f"{text} is neither true nor false")
    return text.lower() in ("true", "on", "1")


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text} is no regular expression: {error}") from None


def _verbosity(text: str) -> int:
    return int(text) if text.isdigit() else int(_boolean(text))


class _Idle(argparse.Action):
    def __call__(self, *arguments: Any, **_: Any) -> None:
        flags = arguments[1]
        flags.idle = [*flags.idle, self.option_strings[0]]


class _RefuseIfTrue(Refuse):
    def __call__(self, parser: argparse.ArgumentParser, *arguments: object, **__: object) -> None:
        if arguments[1] is not False:
            super().__call__(parser)


def build_parser(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(program, description="Serves Triton model repositories.")
    port, count, size = between(int, 1, 65535), between(int, 1), between(int, 0)
    seconds, limits = between(float, 0.1), Limits()

    def flag(names: str, text: str, **settings: Any) -> None:
        shown = " (default: %(default)s)" if settings.get("default") not in (None, "", []) else ""
        group.add_argument(*names.split(), help=text + shown, **settings)

    def switch(name: str, text: str, default: bool) -> None:
        flag(name, text, type=_boolean, default=default, nargs="?", const=True, metavar="BOOL")

    def repeated(names: str, text: str, metavar: str) -> None:
        flag(names, text, action="append", default=[], metavar=metavar)

    group = parser.add_argument_group("the repository")
    repeated("--model-repository --model-store", "a folder of models; may be repeated", "DIR")
    flag("--model-control-mode", "when to load", choices=["none", "poll", "explicit"], default="none")
    flag("--repository-poll-secs", "between looks, in mode poll", type=between(float, 0), default=15)
    flag("--repository-settle-secs", "a change must rest this long", type=between(float, 0), default=2)
    repeated("--load-model", "load it at the start, in mode explicit; * is all", "NAME")
    switch("--exit-on-error", "exit if a model fails to load at the start", True)
    switch("--strict-readiness", "be ready only while every model is", True)
    switch("--disable-auto-complete-config", "take every config as it is written", False)
    switch("--strict-model-config", "the same", False)
    flag("--model-config-name", "prefer configs/NAME.pbtxt", default="", metavar="NAME")
    repeated("--backend-config", "only default-max-batch-size is read", "[BACKEND,]KEY=VALUE")
    flag("--device", "cpu runs even KIND_GPU on the CPU", choices=["auto", "cpu"], default="auto")
    repeated("--cache-config", "room for the answers of models with response_cache", "local,size=BYTES")
    flag("--response-cache-byte-size", "the same", type=size, metavar="BYTES")

    group = parser.add_argument_group("ports")
    for offset, service in enumerate(("http", "grpc", "metrics")):
        switch(f"--allow-{service}", "open the port", True)
        flag(f"--{service}-port", "its number", type=port, default=DEFAULT_PORT + offset, metavar="PORT")
        usual = "HTTP's" if service == "metrics" else "0.0.0.0"
        flag(f"--{service}-address", f"its address (default: {usual})", metavar="ADDRESS")
    switch("--allow-cpu-metrics", "report the CPU and its memory", True)
    switch("--allow-gpu-metrics", "report the GPUs", True)
    for service in ("http", "grpc"):
        text = "headers that match become parameters"
        flag(f"--{service}-header-forward-pattern", text, type=_pattern, default="", metavar="REGEX")
    flag("--id", "the server's name in its metadata", default="triton")

    group = parser.add_argument_group("what clients may do")
    switch("--allow-client-shm", "register shared memory", False)
    switch("--allow-client-code", "upload files in a load call, and so RUN ANY CODE as this user", False)

    add_policy_flags(parser, "-")
    add_transport_flag(parser, "-")
    add_observation_flags(parser, "-")
    add_security_flags(parser, "-")

    group = parser.add_argument_group("Triton's own access control")
    switch("--grpc-use-ssl", "TLS on the gRPC port alone", False)
    switch("--grpc-use-ssl-mutual", "the same, and clients need a certificate", False)
    flag("--grpc-server-cert", "its certificate", metavar="FILE")
    flag("--grpc-server-key", "its key", metavar="FILE")
    flag("--grpc-root-cert", "the authorities of its clients", metavar="FILE")
    for name in ("--http-restricted-api", "--grpc-restricted-protocol"):
        repeated(name, "these kinds of call need this header", "KIND[,KIND]:HEADER=VALUE")

    group = parser.add_argument_group("limits and logs")
    flag("--gateways", "processes that speak to clients (default: by the cores)", type=between(int, 1, 64))
    flag("--busy-poll-ms", "stay awake this long after a request", type=between(float, 0, 100))
    flag("--http-max-input-size", "bytes in a request, gRPC's too", type=count, default=limits.max_body_bytes)
    flag("--max-queue", "unanswered requests in each gateway", type=count, default=limits.max_queue)
    flag("--request-timeout", "seconds for a request", type=seconds, default=limits.request_timeout)
    flag("--run-timeout", "seconds for one run, or its worker goes", type=seconds, default=limits.run_timeout)
    flag("--load-timeout", "seconds to load and vet a version", type=seconds, default=limits.load_timeout)
    add_admission_flags(group, "-")
    flag("--exit-timeout-secs", "for accepted requests, at a stop", type=between(float, 0), default=30)
    flag("--log-verbose", "above 0, Python models' log_verbose is shown", type=_verbosity, default=0)
    flag("--log-file", "append the log to this file", metavar="FILE")

    parser.set_defaults(idle=[])
    for name in _IDLE_FLAGS.split():
        parser.add_argument(f"--{name}", action=_Idle, help=argparse.SUPPRESS)
    for name, reason in _REFUSED_IF_TRUE.items():
        parser.add_argument(name, action=_RefuseIfTrue, type=_boolean, const=reason, help=argparse.SUPPRESS)
    return parser
