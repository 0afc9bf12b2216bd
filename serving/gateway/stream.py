"""What HTTP and framed connections share: replies at the client's pace, stalls, and hanging up."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import cast

from serving.channel.arena import SHARE_FROM_BYTES
from serving.core.dialect import Bytes
from serving.core.errors import TOO_SLOW, Cancelled, ServingError
from serving.gateway.bodies import BodyStore
from serving.gateway.connections import Connections

# Every read is parsed before the next one, so all connections can share one buffer.
SCRATCH = memoryview(bytearray(SHARE_FROM_BYTES))

_JOIN_UP_TO_BYTES = 16 << 10
_LINGER_SECONDS = 30.0
_MIN_BYTES_PER_SECOND = 1024
_MIN_LATE_BYTES_PER_SECOND = 128 << 10  # past its time, a large body on a slow link goes on at this pace


class Stream(asyncio.BufferedProtocol, ABC):
    def __init__(self, bodies: BodyStore, connections: Connections) -> None:
        self._bodies = bodies
        self._connections = connections
        self._paused = False
        self._progressed = True  # a reply has ended since the last check
        self._arrived = 0  # bytes since the last check
        self._checks = 0  # that have found the same request still arriving
        self._unsent = 0  # what the store was told when writing paused; 0 while the client keeps up
        self._unsent_at_last_check = 0
        self._linger: asyncio.TimerHandle | None = None

    @abstractmethod
    def _start_next(self) -> None: ...

    @property
    @abstractmethod
    def _is_receiving(self) -> bool:
        """Whether a request has begun to arrive, and not ended."""

    @property
    @abstractmethod
    def _is_answering(self) -> bool: ...

    @property
    @abstractmethod
    def is_busy(self) -> bool: ...

    @property
    def peer(self) -> str:
        address = self._transport.get_extra_info("peername")
        return str(address[0]) if address else ""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self._set_unsent(0)
        if self._linger is not None:
            self._linger.cancel()

    def pause_writing(self) -> None:
        self._set_unsent(self._transport.get_write_buffer_size())

    def resume_writing(self) -> None:
        self._set_unsent(0)
        self._start_next()

    def _set_unsent(self, size: int) -> None:
        self._bodies.count_unsent(size - self._unsent)
        self._unsent = size

    def _pause_reading(self, paused: bool) -> None:
        self._paused = paused
        if paused:
            self._transport.pause_reading()
        else:
            self._transport.resume_reading()

    def _send(self, parts: Sequence[Bytes], size: int) -> None:
        if size <= _JOIN_UP_TO_BYTES:
            self._transport.write(b"".join(parts))
        else:
            self._transport.writelines(parts)

    def _hang_up(self) -> None:
        """Closing on unread data would reset the connection before the client has read its replies."""
        if self._linger is None:
            self._transport.write_eof()
            self._linger = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.abort)

    def end_if_stalled(self) -> None:
        """Rest between requests is no stall: closing then could cross with the client's next request."""
        unsent, arrived, replied = self._transport.get_write_buffer_size(), self._arrived, self._progressed
        is_read = unsent != self._unsent_at_last_check
        self._unsent_at_last_check, self._arrived, self._progressed = unsent, 0, False
        is_owed = self._is_receiving and not (self._is_answering or unsent or self._linger)
        self._checks = (1 if replied else self._checks + 1) if is_owed else 0
        if unsent and not (is_read or replied or self._is_answering):
            self.abort()
        elif self._checks > 1:
            self._judge_pace(arrived)

    def _judge_pace(self, arrived: int) -> None:
        limits = self._connections.limits
        pace, seconds = arrived / limits.stall_seconds, (self._checks - 1) * limits.stall_seconds
        if pace < _MIN_BYTES_PER_SECOND:
            reason = f"the request arrives at under {_MIN_BYTES_PER_SECOND} bytes a second"
            self._turn_away(Cancelled(reason, TOO_SLOW))
        elif seconds >= limits.upload_seconds and pace < _MIN_LATE_BYTES_PER_SECOND:
            reason = f"the request took over {limits.upload_seconds:g} s to arrive"
            self._turn_away(Cancelled(reason, TOO_SLOW))

    def _turn_away(self, error: ServingError) -> None:
        """Tells the client why, if the protocol has a way."""
        self.abort()

    def abort(self) -> None:
        self._transport.abort()
