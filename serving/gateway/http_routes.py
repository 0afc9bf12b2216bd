"""Finds the endpoint for a URL, among those of the dialects that a port speaks."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from serving.core.dialect import Endpoints, HttpEndpoint

HttpRoutes = Callable[[bytes], HttpEndpoint | None]

_PATH = re.compile(rb"(?:https?://[^/]*)?([^?]*)")  # proxies may send the whole URL
_CACHED_URLS = 1024


def http_routes(offers: Sequence[Endpoints]) -> HttpRoutes:
    """The first offer that knows a path wins."""

    @lru_cache(_CACHED_URLS)
    def find(url: bytes) -> HttpEndpoint | None:
        path = _PATH.findall(url)[0].rstrip(b"/")
        for offer in offers:
            if endpoint := offer.http.get(path) or (offer.find_http and offer.find_http(path)):
                return endpoint
        return None

    return find
