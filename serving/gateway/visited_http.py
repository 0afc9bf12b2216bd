"""HTTP calls as visits."""

import re
from collections.abc import Callable, Sequence
from typing import Any, cast

from serving.core.dialect import Bytes, HttpEndpoint, HttpExchange
from serving.core.errors import ServingError
from serving.core.request import Cancellable
from serving.gateway.visits import ID_HEADER, Record, Visit, current, usable_id
from serving.router.tallies import error_replies

NewRecord = Callable[[str, str, str, dict[str, str]], Record]  # from the protocol, call, peer and carrier

W3C_HEADERS = ("traceparent", "tracestate")

_ID_NAME = ID_HEADER.encode()
_ID_LINE = re.compile(rb"^%b: (.*)\r\n" % _ID_NAME, re.MULTILINE)
_NEW_HEAD = b"%b" + _ID_NAME + b": %b\r\n"
_ID_START = _ID_NAME + b": "


def peer_of(exchange: HttpExchange) -> str:
    """The address of the connection's other end. It is empty if that has gone."""
    address = cast(Any, exchange)._writer._transport.get_extra_info("peername")
    return str(address[0]) if address else ""


class _HttpVisit(Visit, eq=False):
    """What the endpoint has in place of the exchange, and the exchange in place of the endpoint's work."""

    exchange: HttpExchange
    method: bytes
    url: bytes
    headers: dict[bytes, bytes]
    header_names: list[bytes]
    body: Bytes
    work: Cancellable | None = None
    status: int = 0  # of a stream

    @property
    def keep_alive(self) -> bool:
        return self.exchange.keep_alive

    @keep_alive.setter
    def keep_alive(self, value: bool) -> None:
        self.exchange.keep_alive = value

    def cancel(self) -> None:
        if self.work is not None:
            self.work.cancel()

    def respond(self, status: int, head: bytes, body: Sequence[Bytes], compressible: bool = False) -> None:
        self.body, self.work = b"", None
        head = self._with_id(head)
        if status >= 400:
            error_replies[f"http {status}"] += 1
            if status == 500 and not self.failure:
                self.fail("", bytes(body[0][:1000]).decode(errors="replace") if body else "")
        if self.record is not None:
            self.close(status, status >= 400)
        self.exchange.respond(status, head, body, compressible)

    def begin_stream(self, status: int, head: bytes) -> None:
        self.status = status
        self.exchange.begin_stream(status, self._with_id(head))

    def stream(self, chunk: bytes) -> None:
        self.exchange.stream(chunk)

    def end_stream(self, is_whole: bool = True) -> None:
        self.body, self.work = b"", None
        self.close(self.status, not is_whole)
        self.exchange.end_stream(is_whole)

    def _with_id(self, head: bytes) -> bytes:
        if head.find(_ID_START) >= 0 and (own := _ID_LINE.search(head)):  # TorchServe makes its own
            self.id = self.id or usable_id(own[1].decode("latin-1"))
            head = head[: own.start()] + head[own.end() :]
        return _NEW_HEAD % (head, self.named().encode())


class VisitedEndpoint:
    def __init__(self, endpoint: HttpEndpoint, new_record: NewRecord | None) -> None:
        self.method = endpoint.method
        self.negotiates_encoding = getattr(endpoint, "negotiates_encoding", False)
        self._endpoint = endpoint
        self._new_record = new_record

    def handle(self, exchange: HttpExchange, error: ServingError | None = None) -> None:
        headers = exchange.headers
        visit = exchange.work = _HttpVisit(
            exchange, exchange.method, exchange.url, headers, exchange.header_names, exchange.body
        )
        if _ID_NAME in headers:
            visit.id = usable_id(headers[_ID_NAME].strip().decode("latin-1"))
        if self._new_record is not None:
            path = exchange.url.partition(b"?")[0]  # a query may hold inputs, or a signed URL
            call = (b"%b %b" % (exchange.method, path)).decode(errors="replace")
            carrier = {name: headers.get(name.encode(), b"").decode("latin-1") for name in W3C_HEADERS}
            visit.record = self._new_record("http", call, peer_of(exchange), carrier)
        if error is not None:
            self._endpoint.refuse(visit, error)
            return
        token = current.set(visit)
        try:
            self._endpoint.handle(visit)
        finally:
            current.reset(token)

    def refuse(self, exchange: HttpExchange, error: ServingError) -> None:
        self.handle(exchange, error)
