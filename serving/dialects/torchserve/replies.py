"""A prediction for coroutines."""

import asyncio
from collections.abc import AsyncIterator

from serving.core.errors import ServingError, Unavailable
from serving.core.request import Response
from serving.dialects.torchserve.front import Front
from serving.dialects.torchserve.prediction import Prediction

_MAX_BACKLOG_BYTES = 64 << 20
_CHUNK_OVERHEAD_BYTES = 512


class Replies(Prediction):
    """Reading raises the request's `ServingError`. A reader that stops early cancels the request."""

    __slots__ = ("_backlog_bytes", "_queue")

    def __init__(self, front: Front) -> None:
        super().__init__(front)
        self._queue: asyncio.Queue[tuple[Response | ServingError, bool]] = asyncio.Queue()
        self._backlog_bytes = 0

    async def each(self) -> AsyncIterator[Response]:
        is_last = False
        try:
            while not is_last:
                outcome, is_last = await self._queue.get()
                if isinstance(outcome, ServingError):
                    raise type(outcome)(*outcome.args)  # a copy, since several requests may share it
                self._backlog_bytes -= _weight(outcome)
                yield outcome
        finally:
            self.cancel()

    async def last(self) -> Response:
        async for response in self.each():
            last = response
        return last

    def _chunk(self, response: Response) -> None:
        self._backlog_bytes += _weight(response)
        if self._backlog_bytes <= _MAX_BACKLOG_BYTES:
            self._queue.put_nowait((response, False))
        else:
            self._fail(Unavailable("the client reads too slowly"))
            self.cancel()

    def _answer(self, response: Response) -> None:
        self._queue.put_nowait((response, True))

    def _fail(self, error: ServingError) -> None:
        self._queue.put_nowait((error, True))


def _weight(response: Response) -> int:
    return len(response.payload or b"") + _CHUNK_OVERHEAD_BYTES
