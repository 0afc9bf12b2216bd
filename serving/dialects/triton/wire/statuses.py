"""Errors, as Triton's clients know them."""

from typing import NamedTuple

import grpc
import orjson

from serving.core import errors
from serving.core.access import challenge
from serving.core.dialect import HttpExchange
from serving.core.errors import InvalidRequest, NotFound, ServingError, quote
from serving.core.grpc_exchange import shortened
from serving.dialects.triton.restrictions import RESTRICTED

JSON_HEAD = b"content-type: application/json\r\n"


class Status(NamedTuple):
    http: int
    grpc: grpc.StatusCode


_BY_CODE = {
    "UNKNOWN": Status(400, grpc.StatusCode.UNKNOWN),
    "INTERNAL": Status(500, grpc.StatusCode.INTERNAL),
    "NOT_FOUND": Status(404, grpc.StatusCode.NOT_FOUND),
    "INVALID_ARG": Status(400, grpc.StatusCode.INVALID_ARGUMENT),
    "UNAVAILABLE": Status(503, grpc.StatusCode.UNAVAILABLE),
    "UNSUPPORTED": Status(501, grpc.StatusCode.UNIMPLEMENTED),
    "ALREADY_EXISTS": Status(400, grpc.StatusCode.ALREADY_EXISTS),
    "CANCELLED": Status(400, grpc.StatusCode.CANCELLED),
}
_BY_CODE[errors.QUEUE_TIMEOUT] = _BY_CODE["UNAVAILABLE"]
_BY_CODE[errors.UNKNOWN_ENCODING] = _BY_CODE["UNSUPPORTED"]
_BY_CODE[errors.TOO_SLOW] = Status(408, grpc.StatusCode.DEADLINE_EXCEEDED)
_BY_CODE[RESTRICTED] = Status(403, grpc.StatusCode.UNAVAILABLE)
_BY_TYPE: dict[type[ServingError], Status] = {
    errors.InvalidRequest: _BY_CODE["INVALID_ARG"],
    errors.Unauthenticated: Status(401, grpc.StatusCode.UNAUTHENTICATED),
    errors.Forbidden: Status(403, grpc.StatusCode.PERMISSION_DENIED),
    errors.NotFound: _BY_CODE["NOT_FOUND"],
    errors.TooLarge: Status(400, grpc.StatusCode.RESOURCE_EXHAUSTED),
    errors.Unavailable: _BY_CODE["UNAVAILABLE"],
    errors.DeadlineExceeded: Status(504, grpc.StatusCode.DEADLINE_EXCEEDED),
    errors.Cancelled: _BY_CODE["CANCELLED"],
}


def status_of(error: ServingError) -> Status:
    return _BY_CODE.get(error.code) or _BY_TYPE.get(type(error), _BY_CODE["INTERNAL"])


def unsupported(message: str) -> ServingError:
    return InvalidRequest(message, "UNSUPPORTED")


def unknown_model(name: str, version: str = "") -> NotFound:
    # Clients look for these first words.
    which = f" version {quote(version)}" if version else ""
    return NotFound(f"Request for unknown model: {quote(name)}{which} is not found")


def error_json(error: ServingError) -> bytes:
    return orjson.dumps({"error": str(error)})


def refuse_over_http(exchange: HttpExchange, error: ServingError) -> None:
    exchange.respond(status_of(error).http, JSON_HEAD + challenge(error), [error_json(error)])


def refuse_method(exchange: HttpExchange, allowed: bytes) -> None:
    exchange.respond(405, JSON_HEAD + b"allow: %b\r\n" % allowed, [b'{"error":"Method Not Allowed"}'])


def fail_grpc(context: "grpc.aio.ServicerContext[bytes, bytes]", error: ServingError) -> bytes:
    """Not `abort`: grpcio keeps its exception, which ties the request into a reference cycle."""
    context.set_code(status_of(error).grpc)
    context.set_details(shortened(str(error)))
    return b""
