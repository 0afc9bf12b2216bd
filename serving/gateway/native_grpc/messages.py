"""gRPC's framing within one HTTP/2 stream: a flag, a length, and that many bytes."""

import struct
from collections import deque
from typing import NamedTuple

from serving.channel.arena import SHARE_FROM_BYTES
from serving.core.dialect import Bytes
from serving.gateway.bodies import BodyStore

PREFIX = struct.Struct(">?I")


class Message(NamedTuple):
    body: Bytes
    is_compressed: bool


class MessageReader:
    __slots__ = ("_bodies", "_filled", "_large", "_start", "complete")

    def __init__(self, bodies: BodyStore) -> None:
        self.complete: deque[Message] = deque()
        self._bodies = bodies
        self._start = b""  # of a prefix, or of a small message
        self._large: Message | None = None
        self._filled = 0

    @property
    def is_midway(self) -> bool:
        return bool(self._start or self._large)

    def feed(self, data: bytes) -> None:
        """Raises `ServingError` for a message that there is no room for."""
        position = 0
        if self._start:
            data, self._start = self._start + data, b""
        while position < len(data):
            if self._large is not None:
                position += self._fill(self._large, memoryview(data)[position:])
                continue
            body = position + PREFIX.size
            is_compressed, size = PREFIX.unpack_from(data, position) if body <= len(data) else (False, 0)
            if size >= SHARE_FROM_BYTES:
                self._large, self._filled = Message(self._bodies.allocate(size), is_compressed), 0
                position = body
            elif body + size <= len(data):
                self.complete.append(Message(data[body : body + size], is_compressed))
                position = body + size
            else:
                self._start = data[position:]
                return

    def _fill(self, message: Message, data: memoryview) -> int:
        assert isinstance(message.body, memoryview)
        count = min(len(data), len(message.body) - self._filled)
        message.body[self._filled : self._filled + count] = data[:count]
        self._filled += count
        if self._filled == len(message.body):
            self.complete.append(message)
            self._large = None
        return count

    def clear(self) -> None:
        self.complete.clear()
        self._start, self._large = b"", None
