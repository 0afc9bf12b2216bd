"""Copies a request and its answer now and then, for vetting to replay on later versions."""

import time
from collections.abc import Callable

from serving.channel.control import Recording, Sample
from serving.channel.data import pack_answer, pack_request
from serving.core.request import Request, Response

MAX_SAMPLE_BYTES = 64 << 20
_INTERVAL_SECONDS = 1.0
_BYTES_PER_SECOND = 1 << 20  # large requests are copied less often


class Sampler:
    def __init__(self, send: Callable[[Sample], None]) -> None:
        self._send = send
        self._next_at: dict[tuple[str, str], float] = {}

    def restart(self) -> None:
        """Takes each version's next request, since new routes may mean one that has none yet."""
        self._next_at.clear()

    def offer(self, request: Request, response: Response) -> None:
        now, turn = time.monotonic(), (request.model, response.version)
        if now < self._next_at.get(turn, 0.0):
            return
        if request.sequence or (response.served and response.served.declaration.rerun == "never"):
            return
        tensors = (*request.inputs, *response.outputs)
        if sum(each.tensor.array.nbytes for each in tensors) + len(request.payload or b"") > MAX_SAMPLE_BYTES:
            return
        recording = Recording(pack_request(request), pack_answer(response.outputs))
        size = len(recording.request) + len(recording.answer)
        self._next_at[turn] = now + max(_INTERVAL_SECONDS, size / _BYTES_PER_SECOND)
        if size <= MAX_SAMPLE_BYTES:
            shapes = [(t.name, t.alias, t.tensor.array.dtype, t.tensor.array.shape) for t in request.inputs]
            kind = repr((shapes, list(request.outputs), len(request.payload or b"").bit_length()))
            self._send(Sample(request.model, response.version, kind, recording, now))
