"""A serving worker's sockets: it takes in routers, their requests and the supervisor's orders."""

import contextlib
import os
import select
import socket
from collections.abc import Callable

from serving.channel.control import Collect, Report
from serving.channel.control import ToWorker as Order
from serving.channel.data import Cancel, Run, TakesBundles, ToWorker
from serving.channel.frames import BlockingChannel
from serving.channel.sockets import is_trusted
from serving.worker.jobs import Job, Peer
from serving.worker.queues import JobQueue

_Handler = Callable[[int, int], None]  # of a descriptor and its events


class Intake:
    """One edge-triggered epoll, on which any number of threads may wait. One at a time may `handle`."""

    def __init__(
        self,
        listener: socket.socket,
        supervisor: BlockingChannel[Order],
        queue: JobQueue,
        new_job: Callable[[Peer, Run], Job],
        report: Callable[[], bytes],
        bundle_rows: int,
    ) -> None:
        self._listener = listener
        self._supervisor = supervisor
        self._queue = queue
        self._new_job = new_job
        self._report = report
        self._bundle_rows = bundle_rows
        self._routers: dict[int, tuple[BlockingChannel[ToWorker], Peer]] = {}
        self._retiring = False
        self._poller = select.epoll()
        self.poll = self._poller.poll
        self._handlers: dict[int, _Handler | None] = {}
        self._bell = os.eventfd(0)  # never read: each write is an edge
        self._watch(self._bell, None)
        self._watch(listener.fileno(), self._accept)
        self._watch(supervisor.socket.fileno(), self._hear_supervisor)

    def wake_a_thread(self) -> None:
        os.eventfd_write(self._bell, 1)

    def handle(self, events: list[tuple[int, int]]) -> None:
        for descriptor, happened in events:
            # Another thread may have closed it since the poll.
            if handler := self._handlers.get(descriptor):
                handler(descriptor, happened)

    def has_retired(self) -> bool:
        if not self._retiring:
            return False
        self._accept()  # a router may have connected just before its routes changed again
        return not self._routers

    def _watch(self, descriptor: int, handler: _Handler | None) -> None:
        self._handlers[descriptor] = handler
        self._poller.register(descriptor, select.EPOLLIN | select.EPOLLRDHUP | select.EPOLLET)

    def _accept(self, *_: int) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                connected, _address = self._listener.accept()
                if is_trusted(connected):
                    channel: BlockingChannel[ToWorker] = BlockingChannel(connected, ToWorker)
                    self._routers[connected.fileno()] = channel, Peer(channel.send)
                    self._watch(connected.fileno(), self._hear_router)
                    if self._bundle_rows:
                        channel.send(TakesBundles(-1, self._bundle_rows))
                else:
                    connected.close()

    def _hear_supervisor(self, *_: int) -> None:
        try:
            orders = self._supervisor.read_available()
        except EOFError:
            os._exit(0)
        for order in orders:
            if isinstance(order, Collect):
                self._supervisor.send(Report(self._report()))
            else:
                self._retiring = True

    def _hear_router(self, descriptor: int, happened: int) -> None:
        channel, peer = self._routers[descriptor]
        try:
            messages = channel.read_available(may_have_ended=happened != select.EPOLLIN)
        except EOFError:
            peer.is_gone = True  # its successor will reuse the shared memory that its jobs point into
            self._queue.unpin(peer, None)
            self._poller.unregister(descriptor)
            del self._routers[descriptor], self._handlers[descriptor]
            channel.close()
            return
        has_cancelled = False
        for message in messages:
            if isinstance(message, Run):
                self._queue.add(self._new_job(peer, message))
            elif isinstance(message, Cancel):
                peer.cancel(message.id)
                has_cancelled = True
            else:
                self._queue.unpin(peer, message.id)
        if has_cancelled:
            self._queue.heard_cancellations()
