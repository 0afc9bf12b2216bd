"""The HTTP health checks, which every dialect's port answers."""

from collections.abc import Callable

from serving.core.dialect import Endpoints, HttpExchange
from serving.core.errors import ServingError
from serving.gateway.exchange import PLAIN_TEXT


class _Check:
    method = b"GET"

    def __init__(self, passes: Callable[[], bool]) -> None:
        self._passes = passes

    def handle(self, exchange: HttpExchange) -> None:
        exchange.respond(200 if self._passes() else 503, b"", [])

    def refuse(self, exchange: HttpExchange, error: ServingError) -> None:
        exchange.respond(400, PLAIN_TEXT, [f"{error}\n".encode()])


def health_endpoints(is_ready: Callable[[], bool]) -> Endpoints:
    checks = {b"/v2/health/live": _Check(lambda: True), b"/v2/health/ready": _Check(is_ready)}
    return Endpoints(checks, right=lambda _: "probe")
