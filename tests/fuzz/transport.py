"""Stands in for a socket, so that a target decides where each read ends."""

import asyncio
import mmap
from collections.abc import Callable, Iterable
from functools import cache

from serving.channel.arena import REGION_BYTES, Arena
from serving.core.config import Limits
from serving.gateway.bodies import BodyStore
from serving.gateway.connections import Connections

MAX_BODY_BYTES = 50_000


class Transport(asyncio.Transport):
    def __init__(self) -> None:
        super().__init__()
        self.written = bytearray()
        self.is_paused = self.is_closed = self.has_ended = False

    def write(self, data) -> None:
        assert not self.has_ended, "a write after the end"
        self.written += data

    def write_eof(self) -> None:
        self.has_ended = True

    def close(self) -> None:
        self.is_closed = self.has_ended = True

    abort = close

    def is_closing(self) -> bool:
        return self.is_closed

    def pause_reading(self) -> None:
        self.is_paused = True

    def resume_reading(self) -> None:
        self.is_paused = False

    def get_write_buffer_size(self) -> int:
        return 0


@cache
def _arena() -> Arena:
    return Arena(memoryview(mmap.mmap(-1, REGION_BYTES)), 0)


def reads(get_buffer: Callable[[], memoryview], pieces: Iterable[bytes]) -> Iterable[int]:
    """Fills the reader's own buffers, as `recv_into` does."""
    for piece in map(memoryview, pieces):
        while piece:
            buffer = get_buffer()
            count = min(len(buffer), len(piece))
            assert count, "an empty buffer would end the connection"
            buffer[:count], piece = piece[:count], piece[count:]
            yield count


async def converse(connect: Callable, pieces: Iterable[bytes], idle_checks: int = 0) -> Transport:
    """Sends the pieces to `connect(bodies, connections)`, and waits for every answer."""
    limits, transport = Limits(max_body_bytes=MAX_BODY_BYTES), Transport()
    connection = connect(BodyStore(_arena(), limits), Connections(limits))
    connection.connection_made(transport)
    for count in reads(lambda: connection.get_buffer(-1), pieces):
        connection.buffer_updated(count)
        while transport.is_paused and not transport.is_closed:
            await asyncio.sleep(0)
        if transport.is_closed:
            break
    while connection._is_answering:
        await asyncio.sleep(0)
    for _ in range(idle_checks):
        connection.end_if_stalled()
    connection.connection_lost(None)
    return transport
