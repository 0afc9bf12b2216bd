"""An HTTP endpoint whose answer is awaited."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping

from serving.core.dialect import HttpExchange
from serving.core.errors import Cancelled, ServingError, unforeseen
from serving.dialects.triton.wire.statuses import refuse_method, refuse_over_http

log = logging.getLogger(__name__)

Handler = Callable[[HttpExchange], Awaitable[None]]  # answers, or raises `ServingError`


class AwaitedEndpoint:
    method = b""

    def __init__(self, handlers: Mapping[bytes, Handler], negotiates_encoding: bool = False) -> None:
        self.negotiates_encoding = negotiates_encoding
        self._handlers = handlers  # by method

    def handle(self, exchange: HttpExchange) -> None:
        if handler := self._handlers.get(exchange.method):
            exchange.work = _Work(exchange, handler)
        else:
            refuse_method(exchange, b", ".join(self._handlers))

    def refuse(self, exchange: HttpExchange, error: ServingError) -> None:
        refuse_over_http(exchange, error)


class _Work:
    def __init__(self, exchange: HttpExchange, handler: Handler) -> None:
        self._task = asyncio.create_task(_run(exchange, handler))

    def cancel(self) -> None:
        # Not before it has begun, or it would never end its exchange.
        self._task.get_loop().call_soon(self._task.cancel)


async def _run(exchange: HttpExchange, handler: Handler) -> None:
    try:
        await handler(exchange)
    except ServingError as error:
        refuse_over_http(exchange, error)
    except asyncio.CancelledError:
        refuse_over_http(exchange, Cancelled("the client cancelled the request"))
    except Exception:
        log.exception("could not answer a request")
        refuse_over_http(exchange, unforeseen())
