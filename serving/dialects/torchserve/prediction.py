"""One prediction in a gateway, whatever its transport."""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache

import msgspec

from serving.core.declaration import Served
from serving.core.errors import QUEUE_FULL, WORKER_LOST, NotFound, ServingError, Unavailable
from serving.core.request import Cancellable, Request, Response, SequenceStep
from serving.dialects.torchserve.errors import ANSWERED, failure, no_worker
from serving.dialects.torchserve.front import Front
from serving.dialects.torchserve.messages import STREAM_NEXT, Headers, Input
from serving.dialects.torchserve.model_config import ModelSettings

_pack = msgspec.msgpack.Encoder().encode


class Prediction(ABC):
    """A subclass hears of any number of chunks, and then of exactly one answer or error."""

    __slots__ = (
        *("_arrived", "_first", "_front", "_headers", "_inputs", "_is_cancelled"),
        *("_last", "_request", "_served", "_work", "id", "sequence_id"),
    )

    def __init__(self, front: Front) -> None:
        self.id = front.new_id()
        self.sequence_id = ""
        self._front = front
        self._work: Cancellable | None = None
        self._first: Response | None = None
        self._last: Response | None = None
        self._is_cancelled = False

    @abstractmethod
    def _chunk(self, response: Response) -> None: ...

    @abstractmethod
    def _answer(self, response: Response) -> None: ...

    @abstractmethod
    def _fail(self, error: ServingError) -> None: ...

    def start(self, model: str, label: str, inputs: Sequence[Input], headers: Headers) -> None:
        self._request = Request(model, label=label, name=self.id)
        self._inputs, self._headers = inputs, headers
        if not self._submit():
            self._front.wake(model, label, sum(len(value) for _, _, value in inputs), self._woken)

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._work is not None:
            self._work.cancel()

    def _woken(self, error: ServingError | None) -> None:
        if error is not None or self._is_cancelled or not self._submit():
            self._fail(error or no_worker(self._request.model, self._request.label))

    def _submit(self) -> bool:
        """False if no version serves yet."""
        backend, request = self._front.backend, self._request
        try:
            served = backend.served(request.model, request.label)
        except NotFound:
            return False
        if served is None:
            return False
        if served.declaration.schedule.sequences and _is_stateful(served.declaration.details):
            request.sequence = self._step()
        request.payload = _pack((self._inputs, self._headers))
        self._inputs, self._served, self._arrived = (), served, time.time()
        self._work = backend.submit(request, self)
        return True

    def _step(self) -> SequenceStep:
        """A request without an id begins a sequence. The handler gets the headers' usual spelling."""
        properties, headers = self._front.properties, self._headers
        names = (
            properties.ts_header_key_sequence_id.encode(),
            properties.ts_header_key_sequence_start.encode(),
            properties.ts_header_key_sequence_end.encode(),
        )
        lowered = {name.lower(): value for name, value in headers.items()}
        key, start, end = (lowered.get(name.lower(), b"") for name in names)
        if not key:
            key, start = f"ts-seq-{uuid.uuid4()}".encode(), b"true"
        headers.update({name: value for name, value in zip(names, (key, start, end), strict=True) if value})
        self.sequence_id = key.decode(errors="replace")
        return SequenceStep(self.sequence_id, start.lower() == b"true", end.lower() == b"true")

    # As the router's sink

    def reply(self, response: Response) -> None:
        self._first = self._first or response
        if not response.last and response.parameters and response.parameters.get(STREAM_NEXT) == "true":
            self._chunk(response)
        else:
            self._last = response

    def end(self, error: ServingError | None) -> None:
        request, last = self._request, self._last
        self._work = None
        self._front.count_request(request.model, request.label, self._arrived, self._first)
        if last is None or (error is not None and error.code != ANSWERED):
            self._fail(_as_worded(error, self._served, time.time() - self._arrived))
            return
        ends = self._front.properties.ts_header_key_sequence_end in (last.parameters or ())
        if ends and request.sequence and not request.sequence.end:  # the handler has ended it
            closing = SequenceStep(request.sequence.key, end=True)
            self._front.backend.submit(Request(request.model, label=request.label, sequence=closing), _Deaf())
        self._answer(last)


class _Deaf:
    def reply(self, response: Response) -> None:
        pass

    def end(self, error: ServingError | None) -> None:
        pass


@lru_cache(maxsize=256)
def _is_stateful(details: bytes) -> bool:
    return msgspec.json.decode(details, type=ModelSettings).config.sequence_batching


def _as_worded(error: ServingError | None, served: Served, seconds: float) -> ServingError:
    if error is None:
        return failure("The handler gave no reply.")
    if served.declaration.graph:  # the message names the step
        return error if isinstance(error, Unavailable) else failure(str(error))
    if error.code == WORKER_LOST:
        has_hung = seconds >= (served.declaration.run_timeout or 0)
        return failure("Worker died.", 500 if has_hung else 507)
    if error.code == QUEUE_FULL:
        return Unavailable("The model's queue is full (job_queue_size); send the request again later.")
    return error
