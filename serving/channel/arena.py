"""Shared memory, through which large inputs reach a worker without a copy.

The supervisor makes one memfd with a region for each gateway, and every child maps all of it. A memfd has
no name to leak, and is not limited by a container's small /dev/shm.
"""

import mmap
import os
import weakref
from collections import deque

import numpy as np

from serving.core.memory_file import memory_file
from serving.core.tensor import Array

REGION_BYTES = 64 << 20
SHARE_FROM_BYTES = 16 << 10  # anything smaller is quicker through the socket
_BLOCK_BYTES = 32 << 10
_LINE_BYTES = 64


def aligned(size: int) -> int:
    return -(-size // _LINE_BYTES) * _LINE_BYTES


def create_shared_memory(size: int) -> int:
    descriptor = memory_file("hotserve")
    os.ftruncate(descriptor, size)
    return descriptor


def map_shared_memory(descriptor: int) -> memoryview:
    return memoryview(mmap.mmap(descriptor, 0))


class Arena:
    """One gateway's region.

    A slot is free only once nothing refers to it, not even a view. A link refers to a request's inputs
    until the worker has answered or exited, so neither a timeout nor a client that leaves can free memory
    that a worker may still read.
    """

    def __init__(self, shared_memory: memoryview, region: int) -> None:
        self.region = region
        self._memory = shared_memory
        self._address = np.frombuffer(shared_memory, np.uint8).ctypes.data
        self._start = region * REGION_BYTES
        self._taken = bytearray(REGION_BYTES // _BLOCK_BYTES)
        self._released: deque[tuple[int, int]] = deque()  # finalizers run in any thread, at any moment

    def allocate(self, size: int) -> memoryview | None:
        """The lowest slot that fits, since that is the likeliest to be in the CPU's cache."""
        while self._released:
            first, blocks = self._released.popleft()
            self._taken[first : first + blocks] = bytes(blocks)
        blocks = -(-size // _BLOCK_BYTES)
        first = self._taken.find(bytes(blocks))
        if first < 0:
            return None
        self._taken[first : first + blocks] = b"\1" * blocks
        offset = self._start + first * _BLOCK_BYTES
        # Not a slice of one large array: numpy would let the slot's own views refer straight to that.
        slot = np.frombuffer(self._memory[offset : offset + size], np.uint8)
        weakref.finalize(slot, self._released.append, (first, blocks)).atexit = False
        return slot.data

    def offset_of(self, array: Array) -> int | None:
        """Where the array lies in the shared memory, if it does."""
        offset: int = array.__array_interface__["data"][0] - self._address
        return offset if 0 <= offset < len(self._memory) and array.flags.c_contiguous else None
