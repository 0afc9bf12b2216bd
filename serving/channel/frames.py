"""Typed messages over a stream socket. A frame is a length, then a msgpack list of messages."""

import asyncio
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, cast

import msgspec
import numpy as np

T = TypeVar("T")

_LENGTH = struct.Struct("<Q")
_SCRATCH_BYTES = 1 << 16
_SOCKET_BUFFER_BYTES = 4 << 20  # a wish: the kernel caps it
_encoder = msgspec.msgpack.Encoder()


def encode_frame(messages: Sequence[object]) -> bytearray:
    frame = bytearray(_LENGTH.size)
    _encoder.encode_into(messages, frame, _LENGTH.size)
    _LENGTH.pack_into(frame, 0, len(frame) - _LENGTH.size)
    return frame


class FrameReader(Generic[T]):
    """Read into `space()`, then call `advance`. Messages may keep views of their frame, so no frame's
    memory is ever reused. What is no frame raises `ValueError` or `MemoryError`."""

    def __init__(self, message_type: Any) -> None:
        self._decode = msgspec.msgpack.Decoder(list[message_type]).decode
        self._scratch = self._buffer = memoryview(bytearray(_SCRATCH_BYTES))
        self._filled = 0

    def space(self) -> memoryview:
        return self._buffer[self._filled :] if self._filled else self._buffer

    def advance(self, count: int) -> list[T]:
        buffer, filled = self._buffer, self._filled + count
        messages: list[T] = []
        if buffer is not self._scratch:
            self._filled = filled
            if filled == len(buffer):
                self._buffer, self._filled = self._scratch, 0
                messages = self._decode(buffer)
            return messages
        start = 0
        while filled - start >= _LENGTH.size:
            body = start + _LENGTH.size
            end = body + _LENGTH.unpack_from(buffer, start)[0]
            if end > filled:
                # The rest of this frame is read straight into a buffer of its own.
                self._buffer = np.empty(end - body, np.uint8).data
                start = body
                break
            messages += self._decode(buffer[body:end].tobytes())
            start = end
        self._filled = filled - start
        if self._filled:
            self._buffer[: self._filled] = buffer[start:filled]
        return messages


class Channel(asyncio.BufferedProtocol, Generic[T]):
    """The event loop's end of a socket. All that is sent in one turn of the loop leaves as one frame."""

    def __init__(self, message_type: Any, on_message: Callable[[T], None]) -> None:
        self._reader: FrameReader[T] = FrameReader(message_type)
        self._on_message = on_message
        self._loop = asyncio.get_running_loop()
        self._outbox: list[object] = []
        self._transport: asyncio.Transport | None = None
        self.closed: asyncio.Future[None] = self._loop.create_future()

    async def attach(self, connected: socket.socket) -> None:
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
        await self._loop.create_unix_connection(lambda: self, sock=connected)
        self.flush()

    def send(self, message: object) -> None:
        """Sending to a peer that has gone is no error: `closed` tells of that."""
        if not self._outbox:
            self._loop.call_soon(self.flush)
        self._outbox.append(message)

    def close(self) -> None:
        self.flush()
        if self._transport is not None:
            self._transport.close()

    def flush(self) -> None:
        if self._transport is None:  # not attached yet
            return
        messages, self._outbox = self._outbox, []
        if messages and not self._transport.is_closing():
            self._transport.write(encode_frame(messages))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.closed.done():
            self.closed.set_result(None)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._reader.space()

    def buffer_updated(self, nbytes: int) -> None:
        for message in self._reader.advance(nbytes):
            self._on_message(message)


class BlockingChannel(Generic[T]):
    """A thread's end of a socket. Any thread may send; one at a time may read."""

    def __init__(self, connected: socket.socket, message_type: Any) -> None:
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
        self.socket = connected
        self._reader: FrameReader[T] = FrameReader(message_type)
        self._unread: deque[T] = deque()
        self._sending = threading.Lock()

    def send(self, *messages: object) -> bool:
        """False if the peer has gone, which the reading side learns as EOFError."""
        frame = encode_frame(messages)
        with self._sending:
            try:
                self.socket.sendall(frame)
            except OSError:
                return False
        return True

    def receive(self) -> T:
        """Waits for a message. Raises `EOFError` if the peer has gone."""
        while not self._unread:
            self._unread.extend(self._reader.advance(self._read(self._reader.space(), 0)))
        return self._unread.popleft()

    def read_available(self, may_have_ended: bool = True) -> list[T]:
        """Empties the socket without waiting. Raises `EOFError` if the peer has gone.

        A caller who knows that it has not is spared a last, empty read.
        """
        messages: list[T] = []
        try:
            while True:
                count = self._read(space := self._reader.space(), socket.MSG_DONTWAIT)
                messages += self._reader.advance(count)
                if count < len(space) and not may_have_ended:
                    return messages
        except BlockingIOError:
            return messages

    def _read(self, space: memoryview, flags: int) -> int:
        try:
            count = self.socket.recv_into(space, 0, flags)
        except ConnectionError:
            count = 0
        if not count:
            raise EOFError
        return count

    def close(self) -> None:
        # Under the lock, so that no sender can write to a descriptor that has been reused.
        with self._sending:
            self.socket.close()
