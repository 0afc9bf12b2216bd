"""What every HTTP endpoint does: it checks the size, and answers in TorchServe's form."""

import logging
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl

from serving.core.access import challenge
from serving.core.dialect import Bytes, HttpExchange
from serving.core.errors import ServingError, TooLarge, unforeseen
from serving.dialects.torchserve.errors import fault_of
from serving.dialects.torchserve.front import Front
from serving.dialects.torchserve.messages import Answer, pretty

log = logging.getLogger(__name__)

Action = Callable[[HttpExchange], None]  # may raise `ServingError`

_JSON = b"content-type: application/json\r\n"
_NO_CACHE = (
    b"Pragma: no-cache\r\nCache-Control: no-cache; no-store, must-revalidate, private\r\n"
    b"Expires: Thu, 01 Jan 1970 00:00:00 UTC\r\n"
)


def query_of(exchange: HttpExchange) -> dict[str, str]:
    """Of repeated names the first counts."""
    return dict(reversed(parse_qsl(exchange.url.partition(b"?")[2].decode(errors="replace"))))


class Rest:
    def __init__(self, front: Front) -> None:
        self.front = front
        properties = front.properties
        cors = {
            "Origin": properties.cors_allowed_origin,
            "Methods": properties.cors_allowed_methods,
            "Headers": properties.cors_allowed_headers,
        }
        lines = [f"Access-Control-Allow-{name}: {value}\r\n" for name, value in cors.items() if value]
        self._usual_head = _NO_CACHE + "".join(lines).encode()

    def head(self, request_id: str) -> bytes:
        return b"x-request-id: %b\r\n%b" % (request_id.encode(), self._usual_head)

    def send(
        self, exchange: HttpExchange, status: int, head: bytes, body: Bytes, request_id: str = ""
    ) -> None:
        self.front.count_status(status)
        exchange.respond(status, head + self.head(request_id or self.front.new_id()), [body])

    def send_json(
        self, exchange: HttpExchange, document: object, status: int = 200, request_id: str = ""
    ) -> None:
        self.send(exchange, status, _JSON, f"{pretty(document)}\n".encode(), request_id)

    def refuse(self, exchange: HttpExchange, error: ServingError, request_id: str = "") -> None:
        if isinstance(error, TooLarge) and "body" in str(error):  # the transport names a flag that we lack
            error = self.too_large()
        fault = fault_of(error)
        body = f"{pretty(fault._asdict())}\n".encode()
        self.send(exchange, fault.code, _JSON + challenge(error), body, request_id)

    def too_large(self) -> TooLarge:
        return TooLarge(
            f"The request is over max_request_size, {self.front.properties.max_request_size} bytes."
        )

    def send_later(self, exchange: HttpExchange, answer: Awaitable[Answer], head: bytes = _JSON) -> None:
        """With another `head` than JSON's, the answer is text."""

        async def send() -> None:
            try:
                given = await answer
            except ServingError as error:
                self.refuse(exchange, error)
            except Exception:
                log.exception("could not answer a management call")
                self.refuse(exchange, unforeseen())
            else:
                if head != _JSON:
                    self.send(exchange, given.status, head, given.document.encode())
                else:
                    document = given.document
                    self.send_json(
                        exchange,
                        {"status": document} if isinstance(document, str) else document,
                        given.status,
                    )

        self.front.spawn(send())


class Endpoint:
    method = b""

    def __init__(self, rest: Rest, action: Action) -> None:
        self.refuse = rest.refuse
        self._rest = rest
        self._hides_key = rest.front.needs_keys  # from handlers, which are given the headers
        self._action = action
        self._max_bytes = rest.front.properties.max_request_size
        self._takes_preflights = bool(rest.front.properties.cors_allowed_origin)

    def handle(self, exchange: HttpExchange) -> None:
        headers = exchange.headers
        try:
            if self._takes_preflights and exchange.method == b"OPTIONS" and b"origin" in headers:
                self._rest.send(exchange, 200, b"", b"")  # a browser sends no key with these
                return
            if self._hides_key:
                headers.pop(b"authorization", None)
            if len(exchange.body) > self._max_bytes:
                raise self._rest.too_large()
            self._action(exchange)
        except ServingError as error:
            self.refuse(exchange, error)
