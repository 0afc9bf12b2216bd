"""Bytes on their way from a remote to the disk, in large pieces that are not copied in between."""

from collections.abc import Iterable, Iterator
from typing import Protocol

CHUNK_BYTES = 1 << 20

Chunk = bytes | memoryview


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def chunks_of(file: Readable) -> Iterator[bytes]:
    while chunk := file.read(CHUNK_BYTES):
        yield chunk


class Stream:
    """Chunks as a file that can only move forwards."""

    def __init__(self, chunks: Iterable[Chunk]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")
        self._position = 0

    def pieces(self, size: int | None = None) -> Iterator[memoryview]:
        """The next `size` bytes, or fewer at the end. Without a size, all that is left."""
        end = None if size is None else self._position + size
        while self._position != end:
            if not self._rest:
                self._rest = memoryview(next(self._chunks, b""))
            if not (piece := self._rest[: None if end is None else end - self._position]):
                return
            self._rest = self._rest[len(piece) :]
            self._position += len(piece)
            yield piece

    def read(self, size: int = -1, /) -> bytes:
        return b"".join(self.pieces(None if size < 0 else size))

    def readinto(self, buffer: memoryview, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def peek(self, size: int) -> bytes:
        head = self.read(size)
        self._rest = memoryview(head + self._rest)
        self._position -= len(head)
        return head

    def tell(self) -> int:
        return self._position

    def seek(self, position: int, /) -> None:
        if position < self._position:
            raise OSError("a download cannot be read backwards")
        for _ in self.pieces(position - self._position):
            pass

    def seekable(self) -> bool:
        return True
