"""Keeps each sequence on the worker where it began, whatever the routes do meanwhile."""

import itertools
import time
from dataclasses import dataclass

from serving.core.declaration import SequencePolicy
from serving.core.errors import WORKER_LOST, InternalError, InvalidRequest, quote
from serving.core.request import Request, SequenceStep
from serving.router.call import Call
from serving.router.link import Link


@dataclass(slots=True)
class Pin:
    """Holds a lease on its link."""

    number: int
    link: Link
    idle_seconds: float
    open_calls: int = 0
    last_used: float = 0.0

    def leave(self) -> None:
        self.open_calls -= 1
        self.last_used = time.monotonic()


_Key = tuple[str, str, int | str]


class Sequences:
    def __init__(self) -> None:
        self._pins: dict[_Key, Pin] = {}
        self._numbers = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._pins)

    def link_of(self, request: Request, step: SequenceStep) -> Link | None:
        key = (request.model, request.label, step.key)
        pin = None if step.start else self._pins.get(key)
        if pin is not None and not pin.link.is_open:
            self._unpin(key)
            raise InternalError(f"sequence {quote(str(step.key))} was lost with its worker", WORKER_LOST)
        return pin.link if pin else None

    def send(self, call: Call, step: SequenceStep, link: Link, policy: SequencePolicy) -> None:
        request = call.request
        key = (request.model, request.label, step.key)
        if step.start:
            self._unpin(key)
        if key not in self._pins:
            if policy.needs_start and not step.start:
                raise InvalidRequest(
                    f"sequence {quote(str(step.key))} of model {quote(request.model)} is not open, so this "
                    f"request must specify the START flag (a sequence ends after {policy.idle_seconds:g} s "
                    "without a request)"
                )
            request.sequence = SequenceStep(step.key, True, step.end)
            self._pins[key] = Pin(next(self._numbers), link, policy.idle_seconds)
            link.pin()
        call.pin = self._pins[key]
        call.pin.open_calls += 1
        link.send(call)
        if step.end:
            self._unpin(key)

    def end_idle(self, now: float) -> None:
        for key, pin in list(self._pins.items()):
            if not pin.open_calls and now - pin.last_used > pin.idle_seconds:
                self._unpin(key)

    def _unpin(self, key: _Key) -> None:
        if pin := self._pins.pop(key, None):
            pin.link.unpin(pin.number)
