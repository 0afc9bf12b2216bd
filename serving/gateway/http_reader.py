"""HTTP/1.1 requests, on httptools. A large body is read from the socket straight into shared memory."""

from abc import abstractmethod
from collections import deque
from typing import cast

import httptools

from serving.channel.arena import SHARE_FROM_BYTES
from serving.core.dialect import Bytes
from serving.core.errors import InvalidRequest, ServingError, TooLarge
from serving.gateway.bodies import BodyStore
from serving.gateway.connections import Connections
from serving.gateway.exchange import Exchange
from serving.gateway.http_routes import HttpRoutes, KnownHead
from serving.gateway.stream import SCRATCH, Stream

MAX_HEAD_BYTES = 64 << 10
_UNUSUAL = (b"expect", b"transfer-encoding")


class HttpReader(Stream):
    """The reading half of a connection. It puts whole requests into `_complete`."""

    def __init__(self, routes: HttpRoutes, bodies: BodyStore, connections: Connections) -> None:
        super().__init__(bodies, connections)
        self._routes = routes
        self._parser = httptools.HttpRequestParser(self)
        self._url = b""
        self._headers: dict[bytes, bytes] = {}
        self._header_names: list[bytes] = []
        self._header_values: list[bytes] = []  # all of them, for a head that must be parsed again
        self._head_bytes = 0  # since the last byte of a body, so that trailers count too
        self._incoming: Exchange | None = None
        self._body: memoryview | None = None
        self._received = 0
        self._body_skips_parser = False
        self._complete: deque[Exchange] = deque()  # more than one only if the client pipelines
        self._is_between_requests = True
        self._first_head: bytes | None = None  # of what the parser is given, if that begins a request
        self._broken = False  # the rest of the stream has no meaning, and is thrown away

    @abstractmethod
    def _invite_body(self) -> None: ...

    @abstractmethod
    def _take(self, exchange: Exchange) -> None: ...

    @abstractmethod
    def write_some(self, parts: list[Bytes], size: int) -> None: ...

    @abstractmethod
    def write_last(self, exchange: Exchange, parts: list[Bytes], size: int) -> None: ...

    # The socket

    def get_buffer(self, sizehint: int) -> memoryview:
        if self._body_skips_parser and self._body is not None:
            return self._body[self._received :]
        return SCRATCH

    def buffer_updated(self, nbytes: int) -> None:
        self._arrived += nbytes
        if self._body_skips_parser and self._body is not None:
            self._received += nbytes
            if self._received == len(self._body):
                self._parser = httptools.HttpRequestParser(self)  # the old one still awaits the body
                self.on_message_complete()
        elif not self._broken:
            if self._is_between_requests:
                # Most requests come whole, with a head that has been parsed before, byte for byte.
                head, separator, body = SCRATCH[:nbytes].tobytes().partition(b"\r\n\r\n")
                known = self._routes.known_heads.get(head)
                if known is not None and known.body_bytes == len(body) and separator:
                    headers = known.headers.copy()
                    self._take(
                        Exchange(known.method, known.url, headers, known.names, known.endpoint, self, body)
                    )
                    return
                self._first_head = head if separator else None
            self._parse(SCRATCH[:nbytes])
        self._start_next()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._complete.clear()
        self._incoming = self._body = None
        del self._parser  # it refers back to this connection

    def _parse(self, data: Bytes) -> None:
        self._head_bytes += len(data)
        while data:
            try:
                self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade(data[upgrade.args[0] :])
                continue
            except httptools.HttpParserError as error:
                cause = error.__context__  # what a callback raised
                if not isinstance(cause, ServingError):
                    cause = InvalidRequest(f"this is not valid HTTP/1.1: {cause or error}")
                self._give_up(type(cause)(*cause.args))  # a copy has no traceback to keep a body alive
            else:
                if self._is_between_requests:  # a line break after a body begins no request
                    self._head_bytes = 0
                elif self._head_bytes > MAX_HEAD_BYTES:
                    self._give_up(TooLarge(f"the headers are over the limit of {MAX_HEAD_BYTES} bytes"))
            return

    # The parser

    def on_message_begin(self) -> None:
        self._is_between_requests = False

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._incoming is None:  # trailers are of no use here
            self._headers[name.lower()] = value.rstrip(b" \t")
            self._header_names.append(name)
            self._header_values.append(value)

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        if parser.should_upgrade():
            return
        exchange = self._incoming = Exchange(
            parser.get_method(), self._url, headers, self._header_names, self._routes.find(self._url), self
        )
        exchange.keep_alive = parser.should_keep_alive()
        if b"connection" in headers or not exchange.keep_alive:
            exchange.http10 = parser.get_http_version() == "1.0"
        self._url, self._headers, self._header_names, self._head_bytes = b"", {}, [], 0
        self._header_values.clear()
        length = int(headers.get(b"content-length", 0))
        head, self._first_head = self._first_head, None
        if self._routes.screen is not None:  # before any memory is given to a stranger's body
            self._routes.screen(exchange, length)
        is_plain = exchange.keep_alive and not exchange.http10 and headers.keys().isdisjoint(_UNUSUAL)
        if head and head.startswith(exchange.method) and is_plain and length < SHARE_FROM_BYTES:
            known = KnownHead(
                exchange.method,
                exchange.url,
                headers.copy(),
                exchange.header_names,
                exchange.endpoint,
                length,
            )
            self._routes.remember(head, known)
        if length >= SHARE_FROM_BYTES:
            self._body = self._bodies.allocate(length)
            self._body_skips_parser = True
        if b"expect" in headers and parser.get_http_version() != "1.0":
            self._invite_body()

    def on_body(self, piece: bytes) -> None:
        assert self._incoming is not None
        start, end = self._received, self._received + len(piece)
        self._received, self._head_bytes = end, 0
        if self._body is None and end < SHARE_FROM_BYTES:
            self._incoming.body = cast(bytes, self._incoming.body) + piece
            return
        if self._body is None or end > len(self._body):  # chunked, so its size shows only now
            so_far = self._incoming.body if self._body is None else self._body[:start]
            self._body = self._bodies.allocate(max(end, min(4 * end, self._bodies.max_bytes)))
            self._body[:start] = so_far
        self._body[start:end] = piece

    def on_message_complete(self) -> None:
        if self._incoming is None:  # an offer to upgrade
            return
        if self._body is not None:
            self._incoming.body = self._body[: self._received]
        self._complete.append(self._incoming)
        self._incoming = self._body = None
        self._received = self._head_bytes = 0
        self._body_skips_parser, self._is_between_requests = False, True

    def _decline_upgrade(self, rest: Bytes) -> bytes:
        """Java's HttpClient offers h2c on every POST. The parser then skips the body, so this returns the
        request without the offer, to be parsed again."""
        self._first_head = None
        if b"upgrade" not in self._headers:
            self._give_up(InvalidRequest("this server is not a proxy"))
            return b""
        parser = self._parser
        lines = [b"%b %b HTTP/%b" % (parser.get_method(), self._url, parser.get_http_version().encode())]
        headers = zip(self._header_names, self._header_values, strict=True)
        lines += [b"%b: %b" % (name, value) for name, value in headers if name.lower() != b"upgrade"]
        self._parser = httptools.HttpRequestParser(self)
        self._url, self._headers, self._header_names, self._header_values = b"", {}, [], []
        return b"\r\n".join(lines) + b"\r\n\r\n" + rest

    def _give_up(self, error: ServingError) -> None:
        """Refuses a request that cannot be read to its end, after those before it have been answered."""
        exchange = self._incoming or Exchange(b"", self._url, {}, [], self._routes.find(self._url), self)
        exchange.keep_alive, exchange.refusal = False, error
        self._complete.append(exchange)
        self._incoming = self._body = None
        self._broken = True
