"""Finds the endpoint for a URL, among those of the dialects that a port speaks."""

import re
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from serving.core.dialect import Endpoints, HttpEndpoint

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

    def __init__(self, offers: Sequence[Endpoints]) -> None:
        self.find = lru_cache(_CACHED)(self._find)
        self.known_heads: dict[bytes, KnownHead] = {}
        self._offers = offers

    def remember(self, head: bytes, known: KnownHead) -> None:
        if len(self.known_heads) >= _CACHED:
            self.known_heads.clear()
        self.known_heads[head] = known

    def _find(self, url: bytes) -> HttpEndpoint | None:
        path = _PATH.findall(url)[0].rstrip(b"/")
        for offer in self._offers:
            if endpoint := offer.http.get(path) or (offer.find_http and offer.find_http(path)):
                return endpoint
        return None
