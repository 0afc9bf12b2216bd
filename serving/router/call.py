"""A request on its way through the router."""

import time
from typing import TYPE_CHECKING

from serving.channel.control import TallyKey
from serving.core.errors import Cancelled, ServingError
from serving.core.request import Request, Sink
from serving.core.tensor import Tensors

if TYPE_CHECKING:
    from serving.router.link import Link
    from serving.router.sequences import Pin

UNROUTED: TallyKey = ("", "", "")


class Call:
    """The client's side ends with `end`. The worker's side can outlast it, and keeps `inputs` alive."""

    __slots__ = (
        *("alone", "arrived", "arrived_us", "cache_key", "deadline", "id", "inputs"),
        *(
            "is_opinion",
            "link",
            "moves",
            "pin",
            "replied",
            "request",
            "room",
            "sink",
            "size",
            "started",
            "tally",
            "was_sent",
            "was_waiting",
        ),
    )

    def __init__(self, call_id: int, request: Request, sink: Sink, timeout: float) -> None:
        self.id = call_id
        self.request = request
        self.sink: Sink | None = sink  # None once ended
        self.arrived = time.monotonic()
        self.arrived_us = time.time_ns() // 1000
        self.deadline = min(request.deadline, self.arrived + timeout)
        self.size = len(request.payload or b"")
        for given in request.inputs:
            self.size += given.tensor.array.nbytes
        self.inputs: Tensors = {}
        self.link: Link | None = None
        self.pin: Pin | None = None
        self.room: memoryview | None = None  # where its worker may be writing
        self.tally = UNROUTED
        self.cache_key: bytes | None = None
        self.alone = self.started = self.replied = self.was_sent = False
        self.was_waiting = False  # in the queue of a worker when that died
        self.moves = 0  # from one such queue to another
        self.is_opinion = False  # the router's own copy of a call, for the version before

    def may_run_again(self, link: "Link") -> bool:
        """Each request is suspected of a worker's death only once."""
        is_safe = link.served.declaration.rerun == "always" and self.request.sequence is None
        return is_safe and not (self.replied or self.started or self.is_opinion)

    def end(self, error: ServingError | None) -> None:
        sink, self.sink = self.sink, None
        if sink is not None:
            sink.end(error)

    def cancel(self, error: ServingError | None = None) -> None:
        if self.sink is not None:
            if self.link is not None:
                self.link.cancel(self)
            self.end(error or Cancelled("the client cancelled the request"))
