"""A request on its way through the router."""

from typing import TYPE_CHECKING

from msgspec import Struct, field

from serving.channel.control import TallyKey
from serving.core.errors import Cancelled, ServingError
from serving.core.request import Request, Sink
from serving.core.tensor import Tensors

if TYPE_CHECKING:
    from serving.router.link import Link
    from serving.router.sequences import Pin

UNROUTED: TallyKey = ("", "", "")


class Call(Struct, eq=False):
    """The client's side ends with `end`. The worker's side can outlast it, and keeps `inputs` alive."""

    id: int
    request: Request
    sink: Sink | None  # None once ended
    arrived: float
    deadline: float
    size: int = 0
    inputs: Tensors = field(default_factory=dict)
    link: "Link | None" = None
    pin: "Pin | None" = None
    room: memoryview | None = None  # where its worker may be writing
    tally: TallyKey = UNROUTED
    cache_key: bytes | None = None
    alone: bool = False
    started: bool = False
    replied: bool = False
    was_sent: bool = False
    was_waiting: bool = False  # in the queue of a worker when that died
    moves: int = 0  # from one such queue to another
    is_opinion: bool = False  # the router's own copy of a call, for the version before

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
