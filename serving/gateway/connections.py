"""The clients' connections to the port, bounded in number and rid of those that have stalled."""

import asyncio
import resource
from typing import Protocol

from serving.core.config import Limits

_RESERVED_DESCRIPTORS = 128
_DESCRIPTORS_PER_CONNECTION = 4  # three for a relayed one, and one for its like on --grpc_port


def connection_limit(limits: Limits) -> int:
    """Clients must never take the last descriptor: a swap needs one to reach its new worker."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    affordable = (descriptors - _RESERVED_DESCRIPTORS) // _DESCRIPTORS_PER_CONNECTION
    return max(1, min(limits.max_connections, affordable))


class Connection(Protocol):
    @property
    def is_busy(self) -> bool:
        """Whether closing it now is known to lose a request or a reply."""

    def end_if_stalled(self) -> None:
        """Called every `stall_seconds`."""

    def abort(self) -> None: ...


class Connections:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._open: dict[Connection, bool] = {}  # oldest first, with whether each may be evicted
        self._close_stalled()

    @property
    def are_busy(self) -> bool:
        return any(connection.is_busy for connection in self._open)

    def add(self, connection: Connection, evictable: bool = True) -> None:
        self._open[connection] = evictable

    def discard(self, connection: Connection) -> None:
        self._open.pop(connection, None)

    def make_room(self) -> bool:
        """Whether there is room for one more, if need be at the cost of the oldest idle one."""
        limit = connection_limit(self.limits)
        while len(self._open) >= limit:
            idle = next((each for each, may_go in self._open.items() if may_go and not each.is_busy), None)
            if idle is None:
                return False
            self.discard(idle)
            idle.abort()
        return True

    def _close_stalled(self) -> None:
        asyncio.get_running_loop().call_later(self.limits.stall_seconds, self._close_stalled)
        for connection in list(self._open):
            connection.end_if_stalled()
