"""A router's connection to one worker. A retired worker exits when the last of these has closed."""

from collections.abc import Sequence

import numpy as np

from serving.channel import data
from serving.channel.arena import SHARE_FROM_BYTES, Arena, aligned
from serving.channel.data import (
    Cancel,
    End,
    FromWorker,
    Reply,
    Started,
    TakesBundles,
    Unpin,
    all_from_wire,
    to_wire,
)
from serving.channel.frames import Channel
from serving.channel.sockets import connect_to
from serving.core.declaration import Served
from serving.core.request import Response
from serving.core.tensor import NamedTensor, Tensor
from serving.router.call import Call
from serving.router.link import Link, LinkOwner
from serving.router.marks import Marks

_HEAD_START = 8  # requests on which a worker begins while the gateway decodes the rest of a burst
_ROOM_MARGIN = 1.25
_ROOM_DECAY = 0.98


class WorkerLink(Link):
    def __init__(self, address: str, model: str, served: Served, arena: Arena, owner: LinkOwner) -> None:
        super().__init__(address, model, served, owner)
        self._arena = arena
        self._calls: dict[int, Call] = {}
        self._marks = None if served.declaration.rerun == "always" else Marks(arena)
        self._room_bytes = 0  # what the large outputs of a step's reply are likely to need
        self._channel: Channel[FromWorker] = Channel(FromWorker, self._receive)

    async def connect(self) -> None:
        await self._channel.attach(connect_to(self.address))
        self._channel.closed.add_done_callback(self._closed)

    @property
    def is_open(self) -> bool:
        return not self._channel.closed.done()

    def send(self, call: Call) -> None:
        inputs = []
        for name, tensor in call.inputs.items():
            offset = None
            if tensor.array.nbytes >= SHARE_FROM_BYTES and not tensor.array.dtype.hasobject:
                call.inputs[name], offset = self._share(tensor)
            inputs.append(to_wire(name, "", tensor, offset))
        pin = call.pin.number if call.pin else None
        run = data.new_run(call.id, call.request, inputs, call.deadline, call.alone, pin)
        if run.scope is not None and self._room_bytes >= SHARE_FROM_BYTES:
            call.room = self._arena.allocate(self._room_bytes)
            if call.room is not None:
                run.room = self._arena.offset_of(np.asarray(call.room)) or 0, self._room_bytes
        if self._marks is not None and self._calls and pin is None:  # a lone call begins at once
            run.mark = self._marks.give(call.id)
        self._channel.send(run)
        call.link, call.was_sent = self, True
        self._calls[call.id] = call
        if call.request.parts > 1 or len(self._calls) == _HEAD_START:  # a bundle has its company already
            self._channel.flush()
        self.leases += 1

    def cancel(self, call: Call) -> None:
        """The call stays here until the worker confirms, since the worker may be reading its inputs."""
        self._channel.send(Cancel(call.id))

    def unpin(self, number: int) -> None:
        self._channel.send(Unpin(number))
        super().unpin(number)

    def _close(self) -> None:
        self._channel.close()

    def _share(self, tensor: Tensor) -> tuple[Tensor, int | None]:
        """Moves a tensor into shared memory. If that is full, it travels through the socket instead."""
        array = tensor.array
        offset = self._arena.offset_of(array)
        if offset is not None or (slot := self._arena.allocate(array.nbytes)) is None:
            return tensor, offset
        shared = np.frombuffer(slot, array.dtype).reshape(array.shape)
        shared[...] = array
        return Tensor(shared, tensor.lod), self._arena.offset_of(shared)

    def _receive(self, message: FromWorker) -> None:
        call = self._calls.get(message.id)
        if call is None:  # or a thread of hosted code has raced another that ended it
            if isinstance(message, TakesBundles):
                self.bundle_rows = message.rows
            return
        error = None
        if isinstance(message, Reply):
            response = Response(
                self.served.version,
                all_from_wire(message.outputs, call.room),
                message.payload,
                message.run_started_us,
                message.run_ended_us,
                message.parameters,
                self.served,
                message.last,
                self.bundle_rows if len(self._calls) > 1 else 0,
            )
            if call.request.scope is not None:
                self._learn_room(response.outputs)
            self._owner.replied(call, message, response)
            if not message.last:
                return
        elif isinstance(message, Started):
            call.started = True
            return
        elif isinstance(message, End) and message.error is not None:
            error = data.error_from_wire(message.error)
        del self._calls[message.id]
        if self._marks is not None:
            self._marks.take_back(message.id)
        call.link = call.room = None
        self.release()
        self._owner.ended(self, call, error)

    def _learn_room(self, outputs: Sequence[NamedTensor]) -> None:
        sizes = (output.tensor.array.nbytes for output in outputs)
        needed = sum(aligned(size) for size in sizes if size >= SHARE_FROM_BYTES)
        self._room_bytes = int(max(needed * _ROOM_MARGIN, self._room_bytes * _ROOM_DECAY))

    def _closed(self, _: object) -> None:
        calls = list(self._calls.values())
        self._calls.clear()
        for call in calls:
            call.link = call.room = None
            call.was_waiting = self._marks is not None and self._marks.take_back(call.id)
        self._owner.lost(self, calls)
