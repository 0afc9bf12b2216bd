"""Where a router sends calls: to a worker, or to a graph of other links."""

from abc import ABC, abstractmethod
from operator import attrgetter
from typing import NamedTuple, Protocol

from serving.channel.data import Reply
from serving.core.declaration import Served
from serving.core.errors import ServingError
from serving.core.request import Request, Response, Sink
from serving.dialects.table import signature_of
from serving.router.call import Call

_load = attrgetter("pins", "leases")  # slots first: a sequence that finds none may wait for long


class LinkOwner(Protocol):
    def submit(self, request: Request, sink: Sink, is_inner: bool = False) -> Call: ...

    def replied(self, call: Call, reply: Reply, response: Response) -> None: ...

    def ended(self, link: "Link", call: Call, error: ServingError | None) -> None: ...

    def lost(self, link: "Link", calls: list[Call]) -> None: ...


class Trial(NamedTuple):
    predecessor: "list[Link]"
    promoted: bool


def least_loaded(links: "list[Link]") -> "Link":
    links.append(links.pop(0))  # so that equally loaded workers take turns
    return min(links, key=_load)


class Link(ABC):
    """Whoever needs this version to stay holds a lease. A retired link closes at zero leases."""

    def __init__(self, address: str, model: str, served: Served, owner: LinkOwner) -> None:
        self.address = address
        self.served = served
        self.tally = (model, served.label, served.version)
        self.signature = signature_of(served.declaration)
        self.trial: Trial | None = None
        self.leases = self.pins = 0
        self.bundle_rows = 0
        self._owner = owner
        self._retired = False

    @property
    @abstractmethod
    def is_open(self) -> bool: ...

    @abstractmethod
    def send(self, call: Call) -> None:
        """Holds a lease until it has told its owner that the call has ended."""

    @abstractmethod
    def cancel(self, call: Call) -> None: ...

    @abstractmethod
    def _close(self) -> None: ...

    @property
    def takes_calls(self) -> bool:
        return self.is_open and not self._retired

    def hold(self) -> None:
        self.leases += 1

    def release(self) -> None:
        self.leases -= 1
        if self._retired and not self.leases:
            self._close()

    def retire(self) -> None:
        self._retired = True
        if not self.leases:
            self._close()

    def pin(self) -> None:
        self.pins += 1
        self.hold()

    def unpin(self, number: int) -> None:
        self.pins -= 1
        self.release()
