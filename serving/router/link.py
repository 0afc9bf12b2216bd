"""A router's connection to one worker."""

from operator import attrgetter
from typing import NamedTuple, Protocol

import numpy as np

from serving.channel import data
from serving.channel.arena import SHARE_FROM_BYTES, Arena
from serving.channel.data import Cancel, FromWorker, Reply, Started, Unpin, all_from_wire, to_wire
from serving.channel.frames import Channel
from serving.channel.sockets import connect_to
from serving.core.declaration import Served
from serving.core.errors import ServingError
from serving.core.request import Response
from serving.core.tensor import Tensor
from serving.dialects.table import signature_of
from serving.router.call import Call

_load = attrgetter("pins", "leases")  # slots first: a sequence that finds none may wait for long


class LinkOwner(Protocol):
    def replied(self, call: Call, reply: Reply, response: Response) -> None: ...

    def ended(self, link: "Link", call: Call, error: ServingError | None) -> None: ...

    def lost(self, link: "Link", calls: list[Call]) -> None: ...


class Trial(NamedTuple):
    predecessor: "list[Link]"
    promoted: bool


def least_loaded(links: "list[Link]") -> "Link":
    links.append(links.pop(0))  # so that equally loaded workers take turns
    return min(links, key=_load)


class Link:
    """Whoever needs this worker's version to stay holds a lease. A retired link closes at zero leases,
    and a retired worker exits when its last link has closed."""

    def __init__(self, address: str, model: str, served: Served, arena: Arena, owner: LinkOwner) -> None:
        self.address = address
        self.served = served
        self.tally = (model, served.label, served.version)
        self.signature = signature_of(served.declaration)
        self.trial: Trial | None = None
        self.leases = self.pins = 0
        self._arena = arena
        self._owner = owner
        self._calls: dict[int, Call] = {}
        self._retired = False
        self._channel: Channel[FromWorker] = Channel(FromWorker, self._receive)

    async def connect(self) -> None:
        await self._channel.attach(connect_to(self.address))
        self._channel.closed.add_done_callback(self._closed)

    @property
    def takes_calls(self) -> bool:
        return self.is_open and not self._retired

    @property
    def is_open(self) -> bool:
        return not self._channel.closed.done()

    def hold(self) -> None:
        self.leases += 1

    def release(self) -> None:
        self.leases -= 1
        if self._retired and not self.leases:
            self._channel.close()

    def retire(self) -> None:
        self._retired = True
        if not self.leases:
            self._channel.close()

    def send(self, call: Call) -> None:
        inputs = []
        for name, tensor in call.inputs.items():
            offset = None
            if tensor.array.nbytes >= SHARE_FROM_BYTES and not tensor.array.dtype.hasobject:
                call.inputs[name], offset = self._share(tensor)
            inputs.append(to_wire(name, "", tensor, offset))
        pin = call.pin.number if call.pin else None
        self._channel.send(data.new_run(call.id, call.request, inputs, call.deadline, call.alone, pin))
        call.link, call.was_sent = self, True
        self._calls[call.id] = call
        self.hold()

    def cancel(self, call: Call) -> None:
        """The call stays here until the worker confirms, since the worker may be reading its inputs."""
        self._channel.send(Cancel(call.id))

    def pin(self) -> None:
        self.pins += 1
        self.hold()

    def unpin(self, number: int) -> None:
        self.pins -= 1
        self._channel.send(Unpin(number))
        self.release()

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
        if call is None:  # a thread of hosted code has raced another that ended it
            return
        error = None
        if isinstance(message, Reply):
            response = Response(
                self.served.version,
                all_from_wire(message.outputs),
                message.payload,
                message.run_started_us,
                message.run_ended_us,
                message.parameters,
                self.served,
                message.last,
            )
            self._owner.replied(call, message, response)
            if not message.last:
                return
        elif isinstance(message, Started):
            call.started = True
            return
        elif message.error is not None:
            error = data.error_from_wire(message.error)
        del self._calls[message.id]
        call.link = None
        self.release()
        self._owner.ended(self, call, error)

    def _closed(self, _: object) -> None:
        calls = list(self._calls.values())
        self._calls.clear()
        for call in calls:
            call.link = None
        self._owner.lost(self, calls)
