"""HTTP endpoints behind the gate. A port that is open to all has none of this in its path."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from serving.channel.arena import SHARE_FROM_BYTES
from serving.core.access import OwnCheck, Right
from serving.core.dialect import Endpoints, HttpEndpoint, HttpExchange
from serving.core.errors import NotFound, ServingError, TooLarge
from serving.gateway.exchange import PLAIN_TEXT
from serving.gateway.gate import Gate
from serving.gateway.http_routes import HttpRoutes


class HttpGuard:
    def __init__(self, gate: Gate, offers: Sequence[Endpoints]) -> None:
        self._gate = gate
        self._own_check = offers[0].own_check
        self.offers = [_mapped(offer, self._guard) for offer in offers]
        self._find = HttpRoutes(self.offers).find

    def screen(self, exchange: HttpExchange, length: int) -> None:
        """A small body is read before its refusal, which keeps the connection."""
        headers = exchange.headers
        if length >= SHARE_FROM_BYTES or b"transfer-encoding" in headers or b"content-encoding" in headers:
            endpoint = self._find(exchange.url)
            if not isinstance(endpoint, _Guarded):
                raise NotFound("there is nothing at this path")
            endpoint.screen(exchange)

    def _guard(self, path: bytes, right: Right, endpoint: HttpEndpoint) -> HttpEndpoint:
        return _Guarded(endpoint, self._gate, right, self._own_check(path) if self._own_check else OwnCheck())


class _Guarded:
    def __init__(self, endpoint: HttpEndpoint, gate: Gate, right: Right, own: OwnCheck) -> None:
        self.method = endpoint.method
        self.negotiates_encoding = getattr(endpoint, "negotiates_encoding", False)
        self.refuse = endpoint.refuse
        self._handle = endpoint.handle
        self._require = gate.check_for(right, own)
        self._takes_no_body = right in ("probe", "open")
        self._skips_preflights = own.skips_preflights
        self._hides_token = gate.has_tokens

    def screen(self, exchange: HttpExchange) -> None:
        if self._require:
            self._require(exchange.headers)
        elif self._takes_no_body:
            raise TooLarge("this path takes no upload")

    def handle(self, exchange: HttpExchange) -> None:
        headers = exchange.headers
        is_exempt = self._skips_preflights and exchange.method == b"OPTIONS" and b"origin" in headers
        try:
            if self._require and not is_exempt:
                self._require(headers)
        except ServingError as error:
            self.refuse(exchange, error)
            return
        if self._hides_token:  # from users' code, which is given the headers
            headers.pop(b"authorization", None)
        self._handle(exchange)


class _UseTls:
    method = b""

    def handle(self, exchange: HttpExchange) -> None:
        exchange.keep_alive = False
        exchange.respond(400, PLAIN_TEXT, [b"this port speaks TLS; use https://\n"])

    def refuse(self, exchange: HttpExchange, error: ServingError) -> None:
        self.handle(exchange)


def only_probes(offers: Sequence[Endpoints]) -> list[Endpoints]:
    """What a TLS port answers to a client that does not speak it."""
    probes = [_mapped(offer, lambda _, right, found: found if right == "probe" else None) for offer in offers]
    return [*probes, Endpoints(find_http=lambda _: _UseTls(), right=lambda _: "open")]


def _mapped(
    offer: Endpoints, change: Callable[[bytes, Right, HttpEndpoint], HttpEndpoint | None]
) -> Endpoints:
    def find(path: bytes) -> HttpEndpoint | None:
        endpoint = offer.http.get(path) or (offer.find_http(path) if offer.find_http else None)
        return endpoint and change(path, offer.right(path), endpoint)

    return replace(offer, http={}, find_http=find)
