"""A gateway's socket for the server's own processes, and its use to keep a sequence in one gateway."""

import asyncio
import contextlib
import logging
import socket
import zlib
from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from serving.channel.data import End, all_from_wire, all_to_wire, error_to_wire
from serving.channel.frames import Channel
from serving.channel.inner import Ask, FromInner, InnerCalls, Replied, Submit, ToInner
from serving.channel.sockets import connect_to, is_trusted
from serving.core.declaration import Served
from serving.core.errors import Cancelled, ServingError, unforeseen
from serving.core.request import Cancellable, Request, Response, Sink
from serving.router.router import Router

log = logging.getLogger(__name__)

_SERVED_PLACES = 256

Submitter = Callable[[Request, Sink, bool], Cancellable]
Asker = Callable[[bytes], Awaitable[bytes]]


class _Caller:
    """One connection's calls. If it closes, they are cancelled."""

    def __init__(self, submit: Submitter, ask: Asker) -> None:
        self.channel: Channel[ToInner] = Channel(ToInner, self._receive)
        self.channel.closed.add_done_callback(self._cancel_all)
        self.open: dict[int, _Relay] = {}
        self.served: dict[int, Served] = {}  # what the other end has, by place
        self._submit = submit
        self._ask = ask

    def _receive(self, message: ToInner) -> None:
        if isinstance(message, Submit):
            message.request.inputs = all_from_wire(message.inputs)
            relay = self.open[message.id] = _Relay(self, message.id)
            relay.cancel = self._submit(message.request, relay, True).cancel
        elif isinstance(message, Ask):
            relay = self.open[message.id] = _Relay(self, message.id)
            relay.cancel = asyncio.create_task(self._answer(message.question, relay)).cancel
        elif message.id in self.open:
            self.open[message.id].cancel()

    async def _answer(self, question: bytes, sink: Sink) -> None:
        try:
            sink.reply(Response("", payload=await self._ask(question)))
            sink.end(None)
        except ServingError as error:
            sink.end(error)
        except asyncio.CancelledError:
            sink.end(Cancelled("the question was withdrawn"))
        except Exception:
            log.exception("could not answer a worker's question")
            sink.end(unforeseen())

    def _cancel_all(self, _: object) -> None:
        for relay in list(self.open.values()):
            relay.cancel()


class _Relay:
    cancel: Callable[[], object]

    def __init__(self, caller: _Caller, call_id: int) -> None:
        self._caller = caller
        self._id = call_id

    def reply(self, response: Response) -> None:
        served, place = response.served, -1
        if served is not None:
            place = hash((served.version, served.label)) % _SERVED_PLACES
            if self._caller.served.get(place) is served:
                served = None
            else:
                self._caller.served[place] = served
        rest = replace(response, outputs=(), served=served)
        self._caller.channel.send(Replied(self._id, rest, all_to_wire(response.outputs), place))

    def end(self, error: ServingError | None) -> None:
        del self._caller.open[self._id]
        self._caller.channel.send(End(self._id, error_to_wire(error)))


async def serve_inner(listener: socket.socket, submit: Submitter, ask: Asker) -> None:
    listener.setblocking(False)
    while True:
        try:
            connected, _ = await asyncio.get_running_loop().sock_accept(listener)
        except OSError:  # out of descriptors, and the caller waits in the backlog
            await asyncio.sleep(0.1)
            continue
        if is_trusted(connected):
            await _Caller(submit, ask).channel.attach(connected)
        else:
            connected.close()


class SequenceOwners:
    """A sequence's requests may arrive at any gateway, but only one can know where it is pinned.

    All the sequences of a model have the same owner, which so knows the workers that have a free slot. The
    calls that a graph's steps make go to the gateway that runs the graph.
    """

    def __init__(self, router: Router, addresses: Sequence[str], own: int) -> None:
        self._router = router
        self._addresses = addresses
        self._own = own
        self._others: dict[int, InnerCalls] = {}

    def submit(self, request: Request, sink: Sink, is_inner: bool = False) -> Cancellable:
        owner = self._own
        if request.scope is not None:
            owner = request.scope[0]
        elif request.sequence is not None:
            owner = zlib.crc32(ascii(request.model).encode()) % len(self._addresses)
        if owner == self._own:
            return self._router.submit(request, sink, is_inner)
        if owner not in self._others or self._others[owner].is_lost:
            self._others[owner] = _call_gateway(self._addresses[owner])
        return self._others[owner].submit(request, sink)


_connections: set[asyncio.Task[None]] = set()


def _call_gateway(address: str) -> InnerCalls:
    channel: Channel[FromInner] = Channel(FromInner, lambda message: calls.receive(message))
    calls = InnerCalls(channel.send)

    async def stay_connected() -> None:
        with contextlib.suppress(OSError):
            await channel.attach(connect_to(address))
            await channel.closed
        calls.lose()

    task = asyncio.create_task(stay_connected())
    _connections.add(task)
    task.add_done_callback(_connections.discard)
    return calls
