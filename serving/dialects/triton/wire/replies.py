"""Replies on their way from the core to a client's stream, which may take them more slowly."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from serving.core.errors import InternalError, ServingError, Unavailable
from serving.core.offload import INLINE_BYTES, as_serving_error, convert_in_thread
from serving.core.request import Cancellable, Predictor, Response
from serving.dialects.triton.wire.inference import Unread
from serving.dialects.triton.wire.requests import Asked

T = TypeVar("T")

_MAX_BACKLOG_BYTES = 256 << 20
_SAFE_BACKLOG_BYTES = 4 << 20  # a stream keeps this much, however far behind the others are
_BYTES_PER_REPLY = 1024  # what an empty one takes
_MAX_OPEN_REQUESTS = 256  # so that one stream does not fill the gateway's queue


async def converted(cost: int, work: Callable[[], T]) -> T:
    """Raises `ServingError`."""
    if cost <= INLINE_BYTES:
        try:
            return work()
        except Exception as error:
            raise as_serving_error(error) from None
    outcome: asyncio.Future[T | ServingError] = asyncio.get_running_loop().create_future()

    def settle(result: T | ServingError) -> None:
        if not outcome.done():
            outcome.set_result(result)

    convert_in_thread(work, settle, settle)
    result = await outcome
    if isinstance(result, ServingError):
        raise type(result)(*result.args)
    return result


class Event(NamedTuple):
    source: "Source"
    content: Response | ServingError | None  # None is an end that no reply has announced
    is_final: bool


class Source:
    """The sink of one request."""

    def __init__(self, replies: "Replies", asked: Asked, is_decoupled: bool) -> None:
        self.asked = asked
        self.is_decoupled = is_decoupled
        self.call: Cancellable | None = None
        self.held: Event | None = None  # until the requests before it are answered
        self._replies = replies
        self._is_over = False

    def reply(self, response: Response) -> None:
        if response.payload is None:
            self._put(response, response.last)
        else:
            code, message = msgspec.msgpack.decode(response.payload)
            self._put(InternalError(message, code), response.last)

    def end(self, error: ServingError | None) -> None:
        # The inputs need not wait for the client to read. A copy, since the core may still hold the request.
        self.asked.request, self.call = replace(self.asked.request, inputs=()), None
        if not self._is_over:
            self._put(error, True)

    def _put(self, content: Response | ServingError | None, is_final: bool) -> None:
        self._is_over = is_final
        self._replies.put(Event(self, content, is_final))


class Replies:
    """A decoupled model's replies pass as they come. All others keep the order of their requests."""

    def __init__(self, unread: Unread) -> None:
        self._unread = unread
        self._open: set[Source] = set()  # until its final event is taken
        self._in_order: deque[Source] = deque()
        self._events: deque[Event] = deque()
        self._backlog = 0
        self._is_closed = self._has_overflowed = False
        self._has_news, self._has_room = asyncio.Event(), asyncio.Event()

    def submit(self, predictor: Predictor, asked: Asked, is_decoupled: bool) -> None:
        source = self._add(asked, is_decoupled)
        source.call = predictor.submit(asked.request, source)

    def refuse(self, asked: Asked, error: ServingError) -> None:
        self._add(asked, False).end(error)

    def _add(self, asked: Asked, is_decoupled: bool) -> Source:
        source = Source(self, asked, is_decoupled)
        self._open.add(source)
        if not is_decoupled:
            self._in_order.append(source)
        return source

    async def room(self) -> None:
        """Waits until the client has read enough for another request to be taken."""
        while len(self._open) >= _MAX_OPEN_REQUESTS or self._backlog > _MAX_BACKLOG_BYTES // 4:
            self._has_room.clear()
            await self._has_room.wait()

    def close(self) -> None:
        """No more requests will come."""
        self._is_closed = True
        self._has_news.set()

    def cancel(self) -> None:
        sources, self._open = self._open, set()
        self._events.clear()
        self._in_order.clear()
        self._count(-self._backlog)
        for source in sources:
            if source.call is not None:
                source.call.cancel()
        self.close()

    def put(self, event: Event) -> None:
        source = event.source
        if source not in self._open:
            return
        is_crowding = self._unread.size > self._unread.limit and self._backlog > _SAFE_BACKLOG_BYTES
        if is_crowding or (source.is_decoupled and self._backlog > _MAX_BACKLOG_BYTES):
            self._has_overflowed = True
            self.cancel()
            return
        self._count(_size(event))
        if source.is_decoupled or not event.is_final:
            self._events.append(event)
        else:
            source.held = event
            while self._in_order and (first := self._in_order[0].held):
                self._events.append(first)
                self._in_order.popleft().held = None
        self._has_news.set()

    async def take(self) -> Event | None:
        """None at the end. Raises `Unavailable` if replies had to be dropped."""
        while not self._events:
            if self._has_overflowed:
                raise Unavailable("the client reads its replies far more slowly than the model sends them")
            if self._is_closed and not self._open:
                return None
            self._has_news.clear()
            await self._has_news.wait()
        event = self._events.popleft()
        self._count(-_size(event))
        if event.is_final:
            self._open.discard(event.source)
        self._has_room.set()
        return event

    def _count(self, size: int) -> None:
        self._backlog += size
        self._unread.size += size


def _size(event: Event) -> int:
    size = _BYTES_PER_REPLY
    for output in event.content.outputs if isinstance(event.content, Response) else ():
        array = output.tensor.array
        size += array.nbytes + (sum(map(len, array.flat)) if array.dtype.hasobject else 0)
    return size
