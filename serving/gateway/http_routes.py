"""Finds the endpoint for a URL, among those of the dialects that a port speaks."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from msgspec import Struct

from serving.core.dialect import Endpoints, HttpEndpoint, HttpExchange
from serving.core.errors import ServingError

_PATH = re.compile(rb"(?:https?://[^/]*)?([^?]*)")  # proxies may send the whole URL
_CACHED = 1024  # URLs, and heads


class KnownHead(Struct, gc=False):
    method: bytes
    url: bytes
    headers: dict[bytes, bytes]
    names: list[bytes]
    endpoint: HttpEndpoint | None
    body_bytes: int


class HttpRoutes:
    """The first offer that knows a path wins."""

    def __init__(
        self, offers: Sequence[Endpoints], screen: Callable[[HttpExchange, int], None] | None = None
    ) -> None:
        self.screen = screen  # sees a head and the length that it declares, and may raise `ServingError`
        self.find = lru_cache(_CACHED)(self._find)
        self.known_heads: dict[bytes, KnownHead] = {}
        self._offers = offers
        self._is_leaving = False

    def close_after_each_reply(self) -> None:
        self._is_leaving = True
        self.find.cache_clear()
        self.known_heads.clear()

    def remember(self, head: bytes, known: KnownHead) -> None:
        if len(self.known_heads) >= _CACHED:
            self.known_heads.clear()
        self.known_heads[head] = known

    def _find(self, url: bytes) -> HttpEndpoint | None:
        path = _PATH.findall(url)[0].rstrip(b"/")
        for offer in self._offers:
            if endpoint := offer.http.get(path) or (offer.find_http and offer.find_http(path)):
                return _Closing(endpoint) if self._is_leaving else endpoint
        return None


class _Closing:
    def __init__(self, endpoint: HttpEndpoint) -> None:
        self.method = endpoint.method
        self.negotiates_encoding = getattr(endpoint, "negotiates_encoding", False)
        self._endpoint = endpoint

    def handle(self, exchange: HttpExchange) -> None:
        exchange.keep_alive = False
        self._endpoint.handle(exchange)

    def refuse(self, exchange: HttpExchange, error: ServingError) -> None:
        exchange.keep_alive = False
        self._endpoint.refuse(exchange, error)
