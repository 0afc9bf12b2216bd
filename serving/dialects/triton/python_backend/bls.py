"""A model's calls to other models."""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator

import msgspec

from serving.core.errors import ServingError
from serving.core.request import Request, Response
from serving.dialects.triton.details import is_decoupled
from serving.dialects.triton.python_backend.context import context
from serving.dialects.triton.python_backend.errors import ErrorCode, TritonError, to_triton_error
from serving.dialects.triton.python_backend.response import InferenceResponse
from serving.dialects.triton.python_backend.tensor import from_core

_MAX_UNREAD_BYTES = 1 << 30
_BYTES_PER_RESPONSE = 1024


class _Inbox:
    """The sink of one call. It always gets at least one response."""

    def __init__(
        self, request: Request, allows_decoupled: bool, on_first: Callable[[], None] | None = None
    ) -> None:
        self._model = request.model
        self._allows_decoupled = allows_decoupled
        self._on_first = on_first
        self._unread: deque[tuple[InferenceResponse, int]] = deque()
        self._unread_bytes = 0
        self._is_complete = False
        self._changed = threading.Condition()
        with self._changed:  # so that no reply finds `call` unset
            self.call = context.host.submit(request, self)

    def reply(self, response: Response) -> None:
        if not self._allows_decoupled and (is_decoupled(response.served) or not response.last):
            self._refuse(f"model {self._model!r} is decoupled, so call it with decoupled=True")
        elif self._unread_bytes > _MAX_UNREAD_BYTES:
            self._refuse(f"over {_MAX_UNREAD_BYTES >> 20} MiB of responses from {self._model!r} are unread")
        else:
            size = _BYTES_PER_RESPONSE + sum(each.tensor.array.nbytes for each in response.outputs)
            self._put(_from_reply(response), response.last, size)

    def end(self, error: ServingError | None) -> None:
        self._put(InferenceResponse(error=None if error is None else to_triton_error(error)), True)

    def take(self) -> InferenceResponse | None:
        with self._changed:
            self._changed.wait_for(lambda: self._unread or self._is_complete)
            if not self._unread:
                return None
            response, size = self._unread.popleft()
            self._unread_bytes -= size
            return response

    def _refuse(self, message: str) -> None:
        self._put(InferenceResponse(error=TritonError(message)), True)
        self.call.cancel()

    def _put(self, response: InferenceResponse, is_last: bool, size: int = 0) -> None:
        with self._changed:
            if self._is_complete:
                return
            self._unread.append((response, size))
            self._unread_bytes += size
            self._is_complete = is_last
            self._changed.notify_all()
            on_first, self._on_first = self._on_first, None
        if on_first is not None:
            on_first()


class ResponseIterator(Iterator[InferenceResponse]):
    """A final flag that was sent alone comes as a last, empty response."""

    def __init__(self, inbox: _Inbox) -> None:
        self._inbox = inbox

    def __next__(self) -> InferenceResponse:
        if (response := self._inbox.take()) is None:
            raise StopIteration
        return response

    def cancel(self) -> None:
        self._inbox.call.cancel()


def call(request: Request, decoupled: bool) -> InferenceResponse | ResponseIterator:
    responses = ResponseIterator(_Inbox(request, decoupled))
    return responses if decoupled else next(responses)


def call_async(request: Request, decoupled: bool) -> asyncio.Future[InferenceResponse | ResponseIterator]:
    """The call starts at once, and not when it is awaited."""
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[InferenceResponse | ResponseIterator] = loop.create_future()

    def settle() -> None:
        if not outcome.done():
            outcome.set_result(responses if decoupled else next(responses))

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # the model has closed its loop
            loop.call_soon_threadsafe(settle)

    responses = ResponseIterator(_Inbox(request, decoupled, wake))
    outcome.add_done_callback(lambda _: responses.cancel() if outcome.cancelled() else None)
    return outcome


def _from_reply(response: Response) -> InferenceResponse:
    if response.payload and not response.outputs:
        code, message = msgspec.msgpack.decode(response.payload)
        return InferenceResponse(error=TritonError(message, ErrorCode[code]))
    # Copies, since the arrays of a message are read-only and may be unaligned.
    tensors = [from_core(each.alias or each.name, each.tensor.array.copy()) for each in response.outputs]
    return InferenceResponse(tensors, None, response.parameters)
