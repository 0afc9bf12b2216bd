"""Requests of one form that arrive in one turn of the event loop travel as a *bundle*: one request.

For a quick model, a request's way to the worker and back costs many times its run. A bundle goes that way
once. Only a worker that would batch its parts anyway takes one, so the answers are the same. If anything
goes wrong, each part is sent again by itself, and meets the fate that it would have met alone.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Hashable
from contextvars import Context, copy_context
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from serving.core.config import ServerConfig
from serving.core.dialect import Bytes
from serving.core.errors import WORKER_LOST, DeadlineExceeded, ServingError
from serving.core.offload import INLINE_BYTES
from serving.core.request import Cancellable, Response
from serving.core.rows import batch_kind
from serving.core.tensor import Tensor
from serving.dialects.triton.wire.forms import Form, Values, is_plain
from serving.dialects.triton.wire.inference import Inferences, encoding_cost
from serving.dialects.triton.wire.requests import Asked
from serving.dialects.triton.wire.unary import Inference

log = logging.getLogger(__name__)

_MAX_KEYS, _FORMS_PER_KEY = 1024, 4
_LEARNING_SECONDS = 0.02  # between forms, since a client may never repeat itself
_MAX_LONELY_TURNS = 16  # after which waiting for company is not worth its cost
_SAMPLE_SECONDS = 1.0  # between parts that go alone, since vetting samples no bundle

_Part = tuple[Inference, Values, Context]  # the context holds its request id


class _Lane(Struct, eq=False):
    key: Hashable
    form: Form
    rows: int  # of a part
    most_parts: int
    waiting: list[_Part] = []
    sample_at: float = 0.0
    lonely_turns: int = 0


class Bundles:
    """A key is whatever else than its body decides how a request is read."""

    def __init__(self, inferences: Inferences, config: ServerConfig) -> None:
        self.inferences = inferences
        self._lanes: dict[Hashable, list[_Lane]] = {}
        self._loop = asyncio.get_running_loop()
        self._nobodys = Context()
        is_watched = config.observation.access_log or config.observation.trace_endpoint
        self._learn_at = float("inf") if is_watched or inferences.header_pattern else 0.0

    def take(self, key: Hashable, body: Bytes, inference: Inference) -> bool:
        """False if the body has no form that is known."""
        for lane in self._lanes.get(key, ()):
            if (values := lane.form.values_in(body)) is not None:
                if not lane.waiting:
                    self._loop.call_soon(self._send, lane, context=self._nobodys)
                lane.waiting.append((inference, values, copy_context()))
                return True
        return False

    def learn(self, key: Hashable, body: bytes, inference: Inference, most_rows: int) -> None:
        """From a request that was answered by a worker that takes bundles."""
        if (now := time.monotonic()) < self._learn_at or not is_plain(asked := inference.asked):
            return
        if any(lane.form.values_in(body) for lane in self._lanes.get(key, ())):
            return
        self._learn_at = now + _LEARNING_SECONDS
        inputs = asked.request.inputs
        _, rows = batch_kind({given.name: given.tensor for given in inputs})
        form = inference.form(body) if 0 < 2 * rows <= most_rows else None
        if form and list(form.values_in(body) or ()) == [given.tensor.array.tobytes() for given in inputs]:
            if len(self._lanes) >= _MAX_KEYS:
                self._lanes.clear()
            others = self._lanes.get(key, [])[: _FORMS_PER_KEY - 1]
            self._lanes[key] = [_Lane(key, form, rows, most_rows // rows), *others]

    def forget(self, lane: _Lane) -> None:
        if lane in (lanes := self._lanes.get(lane.key, [])):
            lanes.remove(lane)

    def _send(self, lane: _Lane) -> None:
        waiting, lane.waiting = lane.waiting, []
        lane.lonely_turns = lane.lonely_turns + 1 if len(waiting) == 1 else 0
        if lane.lonely_turns > _MAX_LONELY_TURNS:
            self.forget(lane)
        if (now := time.monotonic()) >= lane.sample_at:
            lane.sample_at = now + _SAMPLE_SECONDS
            _send_alone(lane, waiting.pop())
        for start in range(0, len(waiting), lane.most_parts):
            parts = waiting[start : start + lane.most_parts]
            if len(parts) == 1:
                _send_alone(lane, parts[0])
                continue
            asked = lane.form.filled([values for _, values, _ in parts]).asked
            asked.request.deadline = max([inference.deadline for inference, _, _ in parts])
            bundle = _Bundle(self, lane, parts, asked)
            for inference, _, _ in parts:
                inference.call = bundle
            bundle.call = self.inferences.submit(asked.request, bundle)


def _send_alone(lane: _Lane, part: _Part, bundle_fate: Literal["", "failed", "lost"] = "") -> None:
    inference, values, context = part
    decoded = lane.form.filled([values])
    decoded.asked.request.bundle_fate = bundle_fate
    context.run(inference.submit, decoded)


class _Bundle(Struct, eq=False):
    """The sink of one."""

    bundles: Bundles
    lane: _Lane
    parts: list[_Part]
    asked: Asked
    response: Response | None = None
    call: Cancellable | None = None

    def cancel(self) -> None:
        """Called when a part's client leaves. The others' rows must still run."""
        if self.call is not None and all(inference.is_cancelled for inference, _, _ in self.parts):
            self.call.cancel()

    def reply(self, response: Response) -> None:
        self.response = response

    def end(self, error: ServingError | None) -> None:
        response, rows = self.response, self.lane.rows * len(self.parts)
        for inference, _, _ in self.parts:
            inference.call = None  # it refers back to this
        if isinstance(error, DeadlineExceeded):
            log.warning(
                "%d requests for model %r failed: %s", len(self.parts), self.asked.request.model, error
            )
            for inference, _, _ in self.parts:
                inference.end(error)
        elif response is not None and all(
            output.tensor.array.shape[:1] == (rows,) and not output.tensor.lod for output in response.outputs
        ):
            self._answer(response)
        else:
            self.bundles.forget(self.lane)
            for part in self.parts:
                _send_alone(self.lane, part, "lost" if error and error.code == WORKER_LOST else "failed")

    def _answer(self, response: Response) -> None:
        asked, rows = self.asked, self.lane.rows
        replies = None
        if encoding_cost(asked, response) <= INLINE_BYTES:
            with contextlib.suppress(Exception):  # each part then meets it by itself, and is refused
                replies = self.parts[0][0].encode_parts(asked, response, len(self.parts))
        for index, (inference, _, context) in enumerate(self.parts):
            if replies:
                inference.answer(response.version, replies[index])
                continue
            own = slice(index * rows, (index + 1) * rows)
            outputs = [replace(each, tensor=Tensor(each.tensor.array[own])) for each in response.outputs]
            inference.asked = asked
            inference.reply(replace(response, outputs=outputs))
            context.run(inference.end, None)
