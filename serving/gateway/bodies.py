"""Memory for request bodies, and their compression."""

import io
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from isal import igzip, isal_zlib

from serving.channel.arena import Arena
from serving.core.config import Limits
from serving.core.dialect import Bytes
from serving.core.errors import InvalidRequest, ServingError, TooLarge, Unavailable
from serving.core.offload import INLINE_BYTES, convert, convert_in_thread
from serving.core.tensor import Array

TOO_MUCH_AT_ONCE = "the server is moving too much data at once; send the request again later"

_GZIP_WINDOW = 16 + isal_zlib.MAX_WBITS


class BodyStore:
    """Hands out shared memory while there is some, then a bounded amount of the heap."""

    def __init__(self, arena: Arena, limits: Limits) -> None:
        self.max_bytes = limits.max_body_bytes
        self.is_clogged = False  # with replies that clients have not read
        self._unsent_left = limits.max_pending_bytes
        self._arena = arena
        self._heap_left = limits.max_pending_bytes
        self._released: deque[int] = deque()  # finalizers run in any thread, at any moment

    def allocate(self, size: int) -> memoryview:
        if size > self.max_bytes:
            raise TooLarge(f"the body is over the limit of {self.max_bytes} bytes (--max_body_size)")
        slot = self._arena.allocate(size)
        if slot is not None:
            return slot
        self._check_room(size)
        try:
            return self._charge(np.empty(size, np.uint8))
        except MemoryError:
            raise Unavailable(TOO_MUCH_AT_ONCE) from None

    def inflate(
        self,
        body: Bytes,
        then: Callable[[Bytes], None],
        fail: Callable[[ServingError], None],
        is_gzip: bool = True,
    ) -> None:
        def adopt(inflated: bytes) -> None:
            convert(0, partial(self._adopt, inflated), then, fail)

        if (small := _inflate_if_small(body, is_gzip)) is not None:
            adopt(small)
        else:
            convert_in_thread(partial(_inflate, body, is_gzip, self.max_bytes), adopt, fail)

    def _adopt(self, body: bytes) -> memoryview:
        """Counts a body that was made elsewhere, for as long as the result is in use."""
        self._check_room(len(body))
        return self._charge(np.frombuffer(body, np.uint8))

    def count_unsent(self, change: int) -> None:
        self._unsent_left -= change
        self.is_clogged = self._unsent_left < 0

    def _check_room(self, size: int) -> None:
        while self._released:
            self._heap_left += self._released.popleft()
        if size > self._heap_left:
            raise Unavailable(TOO_MUCH_AT_ONCE)

    def _charge(self, memory: Array) -> memoryview:
        self._heap_left -= memory.nbytes
        weakref.finalize(memory, self._released.append, memory.nbytes).atexit = False
        return memory.data


def _inflate_if_small(body: Bytes, is_gzip: bool) -> bytes | None:
    """Spares the usual body a thread. None leaves the verdict to `_inflate`."""
    if len(body) > INLINE_BYTES:
        return None
    inflater = isal_zlib.decompressobj(_GZIP_WINDOW if is_gzip else isal_zlib.MAX_WBITS)
    try:
        inflated: bytes = inflater.decompress(body, INLINE_BYTES)
    except isal_zlib.error:
        return None
    return inflated if inflater.eof and not inflater.unused_data else None


def _inflate(body: Bytes, is_gzip: bool, max_bytes: int) -> bytes:
    """Each reader stops soon after the limit."""
    inflated = _gunzip(body, max_bytes) if is_gzip else _undeflate(body, max_bytes)
    if len(inflated) > max_bytes:
        raise TooLarge(f"decompressed, the body is over the limit of {max_bytes} bytes (--max_body_size)")
    return inflated


def _undeflate(body: Bytes, max_bytes: int) -> bytes:
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(body, max_bytes + 1)
    except zlib.error as error:
        raise InvalidRequest(f"the body is not valid deflate: {error}") from None
    if len(inflated) <= max_bytes and (not inflater.eof or inflater.unused_data):
        raise InvalidRequest("the body is not valid deflate: it does not end where its stream does")
    return inflated


def _gunzip(body: Bytes, max_bytes: int) -> bytes:
    inflated = io.BytesIO()
    try:
        with igzip.open(io.BytesIO(body)) as stream:
            while inflated.tell() <= max_bytes and (piece := stream.read(1 << 20)):
                inflated.write(piece)
    except (OSError, EOFError, isal_zlib.error) as error:
        raise InvalidRequest(f"the body is not valid gzip: {error}") from None
    return inflated.getvalue()


def deflate(parts: Sequence[Bytes]) -> bytes:
    compressed: bytes = isal_zlib.compress(b"".join(parts), 1)
    return compressed


def gzip(parts: Sequence[Bytes]) -> bytes:
    compressed: bytes = igzip.compress(b"".join(parts), compresslevel=1)
    return compressed
