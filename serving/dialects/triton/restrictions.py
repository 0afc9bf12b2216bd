"""Triton's kinds of call: the right that each needs, and `--http-restricted-api` with its like for gRPC."""

import hmac
import re
from functools import partial

from serving.core.access import Headers, OwnCheck, Right
from serving.core.errors import Forbidden

Restrictions = dict[str, tuple[str, str]]  # a header's name and value, by kind of call

GRPC_PREFIX = "triton-grpc-protocol-"
RESTRICTED = "restricted"  # an error's code

_MODEL = "/v2/models/[^/]+(/versions/[0-9]+)?"
_GRPC = r"/inference\.GRPCInferenceService/"
_PROBES = rf"/v2/health/(live|ready)|{_GRPC}Server(Live|Ready)|/grpc\.health\.v1\.Health/\w+"
# The first that matches wins.
_KINDS: dict[str, tuple[Right, str]] = {
    "health": ("predict", rf"{_PROBES}|{_MODEL}/ready|{_GRPC}ModelReady"),
    "statistics": ("predict", rf"/v2/models/stats|{_MODEL}/stats|{_GRPC}ModelStatistics"),
    "metadata": ("predict", rf"/v2|{_MODEL}|{_GRPC}(Server|Model)Metadata|/grpc\.reflection\..*"),
    "model-config": ("predict", rf"{_MODEL}/config|{_GRPC}ModelConfig"),
    "inference": ("predict", rf"{_MODEL}/(infer|generate|generate_stream)|{_GRPC}Model(Stream)?Infer"),
    "model-repository": ("manage", rf"/v2/repository/.*|{_GRPC}Repository\w+"),
    "shared-memory": ("manage", rf"/v2/(system|cuda)sharedmemory/.*|{_GRPC}(System|Cuda)SharedMemory\w+"),
    "trace": ("manage", rf"/v2(/models/[^/]+)?/trace/setting|{_GRPC}TraceSetting"),
    "logging": ("manage", rf"/v2/logging|{_GRPC}LogSettings"),
}


def _kind_of(path: bytes) -> str | None:
    text = path.decode(errors="replace")
    return next((kind for kind, (_, paths) in _KINDS.items() if re.fullmatch(paths, text, re.DOTALL)), None)


def right_to(path: bytes) -> Right:
    if re.fullmatch(_PROBES.encode(), path):
        return "probe"
    return _KINDS[kind][0] if (kind := _kind_of(path)) else "manage"


def read_restrictions(flag: str, entries: list[str], prefix: str = "") -> Restrictions:
    """Raises `ValueError`, with a message that does not quote the secret."""
    restrictions: Restrictions = {}
    for entry in entries:
        if not (found := re.fullmatch(r"([^:]+):([\w.-]+)=([ -~]+)", entry, re.ASCII)):
            raise ValueError(f"{flag} has the form KIND[,KIND]:HEADER=VALUE, in ASCII")
        for kind in found[1].split(","):
            if kind not in _KINDS:
                raise ValueError(f"{flag} knows no {kind!r}; the kinds are {', '.join(_KINDS)}")
            if kind in restrictions:
                raise ValueError(f"{flag} names {kind!r} twice")
            restrictions[kind] = (prefix + found[2], found[3])
    return restrictions


def restriction_of(restrictions: Restrictions, subject: str, path: bytes) -> OwnCheck:
    """What Triton does not know is another dialect's way to predict on the same port."""
    restriction = restrictions.get(_kind_of(path) or "inference")
    return OwnCheck(partial(_require, subject, *restriction) if restriction else None)


def _require(subject: str, name: str, value: str, headers: Headers) -> None:
    if not hmac.compare_digest(headers.get(name.lower().encode(), b""), value.encode()):
        # Clients look for these words.
        raise Forbidden(f"This {subject} is restricted, expecting header '{name}'", RESTRICTED)
