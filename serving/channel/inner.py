"""Calls to a gateway from inside the server: a worker's to other models, and another gateway's."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from serving.channel.data import Cancel, End, Message, WireTensor, all_from_wire, all_to_wire, error_from_wire
from serving.core.declaration import Served
from serving.core.errors import WORKER_LOST, InternalError
from serving.core.request import Request, Response, Sink


class Submit(Message):
    request: Request  # without its inputs
    inputs: list[WireTensor]


class Ask(Message):
    """Its answer is the payload of one reply."""

    question: bytes


class Replied(Message):
    response: Response  # without its outputs, and without `served` if that is still in its place
    outputs: list[WireTensor]
    place: int = -1  # where the caller keeps `served`, which may be larger than the rest


ToInner = Submit | Ask | Cancel
FromInner = Replied | End


class InnerCall(NamedTuple):
    id: int
    send: Callable[[ToInner], object]

    def cancel(self) -> None:
        self.send(Cancel(self.id))


class InnerCalls:
    """The calling end of one connection. Any thread may call, while one receives."""

    def __init__(self, send: Callable[[ToInner], object]) -> None:
        self._send = send
        self._ids = itertools.count()
        self._sinks: dict[int, Sink] = {}
        self._served: dict[int, Served] = {}
        self.is_lost = False

    def submit(self, request: Request, sink: Sink) -> InnerCall:
        return self._start(
            Submit(next(self._ids), replace(request, inputs=()), all_to_wire(request.inputs)), sink
        )

    def ask(self, question: bytes, sink: Sink) -> InnerCall:
        return self._start(Ask(next(self._ids), question), sink)

    def _start(self, message: Submit | Ask, sink: Sink) -> InnerCall:
        self._sinks[message.id] = sink
        self._send(message)
        if self.is_lost:
            self.lose()
        return InnerCall(message.id, self._send)

    def receive(self, message: FromInner) -> None:
        if isinstance(message, Replied):
            response = message.response
            response.outputs = all_from_wire(message.outputs)
            if message.place >= 0:
                response.served = self._served[message.place] = response.served or self._served[message.place]
            self._sinks[message.id].reply(response)
        else:
            self._sinks.pop(message.id).end(message.error and error_from_wire(message.error))

    def lose(self) -> None:
        self.is_lost = True
        for call_id in list(self._sinks):
            if (sink := self._sinks.pop(call_id, None)) is not None:
                sink.end(InternalError("the gateway that held this request died", WORKER_LOST))
