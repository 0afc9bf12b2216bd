"""One HTTP request, from its complete body to its reply."""

import re
from collections.abc import Sequence
from functools import lru_cache, partial
from http import HTTPStatus
from typing import Protocol

from serving.core.dialect import ID_HEADER, Bytes, HttpEndpoint
from serving.core.errors import UNKNOWN_ENCODING, InvalidRequest, ServingError, Unavailable
from serving.core.offload import convert
from serving.core.request import Cancellable
from serving.gateway.bodies import TOO_MUCH_AT_ONCE, BodyStore, deflate, gzip
from serving.gateway.visits import Visit, usable_id
from serving.router.tallies import error_replies

PLAIN_TEXT = b"content-type: text/plain; charset=utf-8\r\nx-content-type-options: nosniff\r\n"

_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_STATUS_LINES = {code: f"HTTP/1.1 {code} {_PHRASES.get(code, '')}\r\n".encode() for code in range(200, 1000)}
_AS_FOR = {b"HEAD": b"GET"}
_GZIP_FROM_BYTES = 1024
_ID_START = f"{ID_HEADER}: ".encode()
_ID_LINE = re.compile(rb"^%b(.*)\r\n" % _ID_START, re.MULTILINE)
_COMPRESSORS = {b"gzip": gzip, b"deflate": deflate}
_ACCEPTED = re.compile(rb"\b(gzip|deflate|identity)\b(?:\s*;\s*q=(\d+(?:\.\d*)?))?")


@lru_cache(64)
def _accepted_encodings(header: bytes) -> list[bytes]:
    """The client's favourite first."""
    weights = {name: float(weight or 1) for name, weight in _ACCEPTED.findall(header.lower())}
    return sorted((name for name in weights if weights[name]), key=lambda name: -weights[name])


class Writer(Protocol):
    @property
    def peer(self) -> str: ...

    def write_some(self, parts: list[Bytes], size: int) -> None: ...

    def write_last(self, exchange: "Exchange", parts: list[Bytes], size: int) -> None: ...


class Exchange(Visit, eq=False):
    method: bytes
    url: bytes
    headers: dict[bytes, bytes]
    header_names: list[bytes]
    endpoint: HttpEndpoint | None
    writer: Writer
    body: Bytes = b""
    work: Cancellable | None = None
    keep_alive: bool = True
    http10: bool = False
    refusal: ServingError | None = None  # why the request could not be read
    is_visit: bool = False  # health checks and scrapes are not
    _stream_status: int = 0

    def start(self, bodies: BodyStore) -> None:
        endpoint = self.endpoint
        if self.refusal is not None:
            self.refuse(self.refusal)
        elif endpoint is None:
            self.respond(404, PLAIN_TEXT, [b"there is nothing at this path\n"])
        elif endpoint.method and endpoint.method != _AS_FOR.get(self.method, self.method):
            self.respond(
                405, PLAIN_TEXT + b"allow: %b\r\n" % endpoint.method, [b"use %b\n" % endpoint.method]
            )
        elif bodies.is_clogged and self.method == b"POST":
            self.refuse(Unavailable(TOO_MUCH_AT_ONCE))
        elif b"content-encoding" in self.headers:
            self._inflate(endpoint, bodies)
        else:
            endpoint.handle(self)

    def _inflate(self, endpoint: HttpEndpoint, bodies: BodyStore) -> None:
        encoding = self.headers[b"content-encoding"].strip().lower()
        if encoding in (b"identity", b""):
            del self.headers[b"content-encoding"]
            endpoint.handle(self)
        elif encoding in (b"gzip", b"x-gzip") or (encoding == b"deflate" and self._negotiates):
            bodies.inflate(self.body, partial(self._inflated, endpoint), self.refuse, encoding != b"deflate")
        else:
            known = "gzip, deflate" if self._negotiates else "gzip"
            self.refuse(InvalidRequest(f"Content-Encoding must be {known} or identity", UNKNOWN_ENCODING))

    @property
    def _negotiates(self) -> bool:
        return getattr(self.endpoint, "negotiates_encoding", False)

    def _inflated(self, endpoint: HttpEndpoint, body: Bytes) -> None:
        self.body = body
        endpoint.handle(self)

    def refuse(self, error: ServingError) -> None:
        if self.endpoint is None:
            self.respond(400, PLAIN_TEXT, [f"{error}\n".encode()])
        else:
            self.endpoint.refuse(self, error)

    def respond(self, status: int, head: bytes, body: Sequence[Bytes], compressible: bool = False) -> None:
        if self.is_visit:
            head = self._with_id(head)
            if status >= 400:
                self._note_error(status, body)
            if self.record is not None:
                self.close(status, status >= 400)
        size = len(body[0]) if len(body) == 1 else sum(map(len, body))
        encoding = b"accept-encoding" in self.headers and self._choose_encoding(status, size, compressible)
        if encoding and (compress := _COMPRESSORS.get(encoding)):
            head += b"content-encoding: %b\r\n" % encoding
            convert(
                size, partial(compress, body), lambda z: self._send(status, head, [z], len(z)), self.refuse
            )
        else:
            self._send(status, head, body, size)

    def _with_id(self, head: bytes) -> bytes:
        if (start := head.find(_ID_START)) >= 0:  # TorchServe makes its own
            if self.id and head.startswith(b"%b%b\r" % (_ID_START, self.id.encode()), start):
                return head
            if own := _ID_LINE.search(head):
                self.id = self.id or usable_id(own[1].decode("latin-1"))
                head = head[: own.start()] + head[own.end() :]
        return b"%b%b%b\r\n" % (head, _ID_START, self.named().encode())

    def _note_error(self, status: int, body: Sequence[Bytes]) -> None:
        error_replies[f"http {status}"] += 1
        if status == 500 and not self.failure:
            self.fail("", bytes(body[0][:1000]).decode(errors="replace") if body else "")

    def _choose_encoding(self, status: int, size: int, compressible: bool) -> bytes | None:
        accepted = _accepted_encodings(self.headers[b"accept-encoding"])
        if self._negotiates:
            return accepted[0] if accepted and status == 200 else None
        # A client that compresses its requests has said that its link is slow.
        pays = size >= _GZIP_FROM_BYTES and (compressible or b"content-encoding" in self.headers)
        return b"gzip" if pays and b"gzip" in accepted else None

    def begin_stream(self, status: int, head: bytes) -> None:
        if self.is_visit:
            self._stream_status, head = status, self._with_id(head)
        if self.http10:  # it has no chunks, so the end of the connection is the end of the body
            self.keep_alive = False
        else:
            head += b"transfer-encoding: chunked\r\n"
        self.writer.write_some([_STATUS_LINES[status], head, self._connection_line(), b"\r\n"], 0)

    def stream(self, chunk: bytes) -> None:
        if chunk and self.method != b"HEAD":  # an empty chunk would be the last
            parts: list[Bytes] = [chunk] if self.http10 else [b"%x\r\n" % len(chunk), chunk, b"\r\n"]
            self.writer.write_some(parts, len(chunk))

    def end_stream(self, is_whole: bool = True) -> None:
        self.body, self.work = b"", None
        self.close(self._stream_status, not is_whole)
        self.keep_alive &= is_whole
        has_last_chunk = is_whole and not self.http10 and self.method != b"HEAD"
        self.writer.write_last(self, [b"0\r\n\r\n"] if has_last_chunk else [], 0)

    def _connection_line(self) -> bytes:
        if not self.keep_alive:
            return b"connection: close\r\n"
        return b"connection: keep-alive\r\n" if self.http10 else b""

    def _send(self, status: int, head: bytes, body: Sequence[Bytes], size: int) -> None:
        # Let go at once, so that the body's shared memory does not wait for the garbage collector.
        self.body, self.work = b"", None
        if self.http10 or not self.keep_alive:
            head += self._connection_line()
        head = b"%b%bcontent-length: %d\r\n\r\n" % (_STATUS_LINES[status], head, size)
        self.writer.write_last(self, [head] if self.method == b"HEAD" else [head, *body], size)
