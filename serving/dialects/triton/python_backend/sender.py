"""Takes a model's responses to their requests."""

import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue

import msgspec

from serving.core.runtime import Job
from serving.core.tensor import NamedTensor, Tensors
from serving.dialects.triton.python_backend.context import context
from serving.dialects.triton.python_backend.errors import TritonModelException, to_serving_error
from serving.dialects.triton.python_backend.response import InferenceResponse
from serving.dialects.triton.python_backend.tensor import to_core

RESPONSE_COMPLETE_FINAL = 1

Select = Callable[[Job, Tensors], Sequence[NamedTensor]]

_abandoned: SimpleQueue[Job] = SimpleQueue()


class InferenceResponseSender:
    """Any thread may use it."""

    __slots__ = ("_has_replied", "_is_decoupled", "_job", "_lock", "_select", "is_closed", "is_superseded")

    def __init__(self, job: Job, select: Select, is_decoupled: bool) -> None:
        self._job = job
        self._select = select
        self._is_decoupled = is_decoupled
        self._lock = threading.Lock()
        self._has_replied = self.is_closed = False
        self.is_superseded = False  # its job will run again, with another sender

    def is_cancelled(self) -> bool:
        return self._job.cancelled

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        if flags not in (0, RESPONSE_COMPLETE_FINAL) or (response is None and not flags):
            raise TritonModelException("send takes a response, TRITONSERVER_RESPONSE_COMPLETE_FINAL or both")
        if response is not None and not isinstance(response, InferenceResponse):
            raise TypeError(f"send takes an InferenceResponse, not {type(response).__name__}")
        with self._lock:
            if self.is_closed:
                raise TritonModelException("Unable to send response. Response sender has been closed.")
            if not self._is_decoupled and (response is None) != self._has_replied:
                raise TritonModelException("Non-decoupled model must send exactly one response.")
            if response is None:
                self._job.end(now=True)
            else:
                self.deliver(response, bool(flags) or not self._is_decoupled, now=True)
            self._has_replied, self.is_closed = True, bool(flags)

    def deliver(self, response: InferenceResponse, last: bool, now: bool) -> None:
        job, error = self._job, response._error
        if error is None:
            outputs = self._select(job, to_core(response._tensors))
            job.reply(outputs, None, response._parameters, last, now)
        else:
            text = context.host.as_the_user_knows(error.message())
            if last:
                job.end(to_serving_error(text, error.code()), now)
            else:
                job.reply(payload=msgspec.msgpack.encode((error.code().name, text)), last=False, now=now)
        self.is_closed = last

    def fail(self, message: str) -> None:
        with self._lock:
            if not self.is_closed:
                self.is_closed = True
                self._job.end(to_serving_error(message), now=True)

    def __del__(self) -> None:
        if not (self.is_closed or self.is_superseded):
            _abandoned.put(self._job)  # a collection may strike while this thread holds the socket's lock


def end_abandoned_jobs() -> None:
    """Runs for good. Without it, the client of a model that lets go of a request would wait in vain."""
    while True:
        error = to_serving_error("the model dropped the request without sending its final response")
        _abandoned.get().end(error, now=True)
