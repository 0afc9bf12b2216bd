"""Keeps long conversions off the event loop, without making short ones pay for a thread."""

import asyncio
import contextvars
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from serving.core.errors import ServingError, Unavailable, unforeseen

T = TypeVar("T")

log = logging.getLogger(__name__)

INLINE_BYTES = 1 << 20  # of JSON or gzip: a few milliseconds
_threads = ThreadPoolExecutor(2, "convert")


def convert(
    size: int, work: Callable[[], T], then: Callable[[T], None], fail: Callable[[ServingError], None]
) -> None:
    """Calls `then` with the result of `work`, or `fail` with its error, on the event loop."""
    if size > INLINE_BYTES:
        convert_in_thread(work, then, fail)
        return
    try:
        result = work()
    except Exception as error:
        fail(as_serving_error(error))
    else:
        then(result)


def convert_in_thread(
    work: Callable[[], T], then: Callable[[T], None], fail: Callable[[ServingError], None]
) -> None:
    loop = asyncio.get_running_loop()

    def run() -> None:
        try:
            result = work()
        except Exception as error:
            loop.call_soon_threadsafe(fail, as_serving_error(error))
        else:
            loop.call_soon_threadsafe(then, result)

    _threads.submit(contextvars.copy_context().run, run)  # so that a request keeps its id


def as_serving_error(error: Exception) -> ServingError:
    """Always a new error: the tracebacks of the old one and of its causes would keep a body alive."""
    if isinstance(error, ServingError):
        return type(error)(*error.args)
    if isinstance(error, MemoryError):
        return Unavailable("the server is out of memory; send the request again later")
    log.error("could not convert a message", exc_info=error)
    return unforeseen()
