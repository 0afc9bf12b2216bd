"""HTTP calls as visits."""

from collections.abc import Callable
from typing import cast

from serving.core.dialect import ID_HEADER, HttpEndpoint, HttpExchange
from serving.core.errors import ServingError
from serving.gateway.exchange import Exchange
from serving.gateway.visits import Record, current, usable_id

NewRecord = Callable[[str, str, str, dict[str, str]], Record]  # from the protocol, call, peer and carrier

W3C_HEADERS = ("traceparent", "tracestate")

_ID_NAME = ID_HEADER.encode()


def peer_of(exchange: HttpExchange) -> str:
    """The address of the connection's other end. It is empty if that has gone."""
    return cast(Exchange, exchange).writer.peer


class VisitedEndpoint:
    def __init__(self, endpoint: HttpEndpoint, new_record: NewRecord | None) -> None:
        self.method = endpoint.method
        self.negotiates_encoding = getattr(endpoint, "negotiates_encoding", False)
        self._endpoint = endpoint
        self._new_record = new_record

    def handle(self, exchange: HttpExchange, error: ServingError | None = None) -> None:
        visit: Exchange = exchange  # type: ignore[assignment]
        visit.is_visit, headers = True, visit.headers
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
