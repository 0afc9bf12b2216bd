"""What every dialect's metrics port has: the `hotserve_*` metrics, and the status page."""

import asyncio
import ipaddress
import re
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import resources

from serving.channel.control import ASK_ALL_METRICS, ASK_METRICS, ASK_PAGE
from serving.core.dialect import Backend, HttpEndpoint, HttpExchange
from serving.core.errors import ServingError
from serving.gateway.exchange import PLAIN_TEXT
from serving.gateway.visited_http import peer_of

_PROMETHEUS = b"content-type: text/plain; version=0.0.4; charset=utf-8\r\n"
_PAGE_HEAD = (
    b"content-type: %b\r\nx-content-type-options: nosniff\r\ncache-control: no-store\r\n"
    b"referrer-policy: no-referrer\r\ncross-origin-resource-policy: same-origin\r\n"
    b"content-security-policy: default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    b"require-trusted-types-for 'script'; trusted-types 'none'\r\n"
)
_SCRIPT = b"text/javascript; charset=utf-8"
_FILES = {
    b"": ("index.html", b"text/html; charset=utf-8"),
    b"/page.css": ("page.css", b"text/css; charset=utf-8"),
    b"/page.js": ("page.js", _SCRIPT),
    b"/plot.js": ("plot.js", _SCRIPT),
    b"/parts.js": ("parts.js", _SCRIPT),
    b"/icon.svg": ("icon.svg", b"image/svg+xml"),
}
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::[0-9]*)?")
_PROXY_HEADERS = (b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-real-ip")
_PRIVATE = (
    b"the status page is shown only on this machine, at http://localhost:PORT/, "
    b"or by a name that the server was given as one of its status hosts\n"
)


def _is_loopback(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _may_see_page(named_hosts: frozenset[str], exchange: HttpExchange) -> bool:
    """Another site can point its own name at this address, but a browser then sends that name as the host.
    A proxy on this machine makes any client's address look local."""
    found = _HOST.fullmatch(exchange.headers.get(b"host", b"").strip().decode("latin-1").lower())
    host = found[1] or found[2] if found else ""
    if host in named_hosts:
        return True
    is_direct = exchange.headers.keys().isdisjoint(_PROXY_HEADERS)
    return is_direct and (host == "localhost" or _is_loopback(host)) and _is_loopback(peer_of(exchange))


class _Document:
    """Those who ask while it is being made share the next one, so the supervisor has one question at most."""

    method = b"GET"

    def __init__(
        self, head: bytes, make: Callable[[], Awaitable[bytes]], admits: Callable[[HttpExchange], bool] | None
    ) -> None:
        self._head = head
        self._make = make
        self._admits = admits
        self._waiting: list[HttpExchange] = []
        self._task: asyncio.Task[None] | None = None

    def handle(self, exchange: HttpExchange) -> None:
        if self._admits and not self._admits(exchange):
            exchange.respond(403, PLAIN_TEXT, [_PRIVATE])
            return
        self._waiting.append(exchange)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._answer())

    def refuse(self, exchange: HttpExchange, error: ServingError) -> None:
        exchange.respond(400, PLAIN_TEXT, [f"{error}\n".encode()])

    async def _answer(self) -> None:
        while self._waiting:
            exchanges, self._waiting = self._waiting, []
            try:
                status, head, body = 200, self._head, await self._make()
            except ServingError as error:
                status, head, body = 500, PLAIN_TEXT, f"{error}\n".encode()
            for exchange in exchanges:
                exchange.respond(status, head, [body], compressible=True)


async def _read(name: str) -> bytes:
    return await asyncio.to_thread((resources.files(__package__) / "page" / name).read_bytes)


def metrics_endpoints(backend: Backend) -> dict[bytes, HttpEndpoint]:
    config = backend.config
    endpoints: dict[bytes, HttpEndpoint] = {
        b"/metrics/hotserve": _Document(_PROMETHEUS, partial(backend.ask, ASK_METRICS), None)
    }
    if config.metric_names is not None:  # or else the dialect serves this path itself
        endpoints[b"/metrics"] = _Document(_PROMETHEUS, partial(backend.ask, ASK_ALL_METRICS), None)
    if config.observation.status_page:
        admits = partial(_may_see_page, frozenset(host.lower() for host in config.observation.status_hosts))
        data = partial(backend.ask, ASK_PAGE)
        endpoints[b"/page.json"] = _Document(_PAGE_HEAD % b"application/json", data, admits)
        for path, (name, media_type) in _FILES.items():
            endpoints[path] = _Document(_PAGE_HEAD % media_type, partial(_read, name), admits)
    return endpoints
