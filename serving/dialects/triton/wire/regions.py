"""Tensors in a client's system shared memory.

The supervisor holds each region open, and gateways reach it through /proc, so it outlives its name as a
mapping would. They read and write it and never map it: a mapping of a file that shrinks ends in SIGBUS.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from serving.core.dialect import Bytes
from serving.core.errors import InvalidRequest, TooLarge, quote
from serving.dialects.triton.shared_state import Region, unknown_region
from serving.dialects.triton.wire.requests import Window


class Regions:
    def __init__(self, registered: Callable[[], Mapping[str, Region]], max_bytes: int) -> None:
        self._registered = registered
        self._max_bytes = max_bytes

    def check(self, name: str, window: Window) -> Region:
        region = self._registered().get(window.region)
        if region is None:
            raise unknown_region(window.region)
        if window.offset + window.size > region.byte_size:
            raise InvalidRequest(
                f"{quote(name)} takes {window.size} bytes from offset {window.offset} of shared memory "
                f"region {quote(window.region)}, which has {region.byte_size}"
            )
        return region

    def check_total(self, size: int) -> None:
        if size > self._max_bytes:
            raise TooLarge(f"the inputs in shared memory are over the limit of {self._max_bytes} bytes")

    def read(self, name: str, window: Window) -> memoryview:
        with self._open(name, window) as (descriptor, start):
            data, done = np.empty(window.size, np.uint8).data, 0
            while done < window.size:
                if not (count := os.preadv(descriptor, [data[done:]], start + done)):
                    raise _shrunk(window)
                done += count
        return data

    def write(self, name: str, window: Window, data: Bytes) -> None:
        if len(data) > window.size:
            raise InvalidRequest(
                f"output {quote(name)} takes {len(data)} bytes, but its shared memory has {window.size}"
            )
        with self._open(name, window) as (descriptor, start):
            done = 0
            while done < len(data):
                done += os.pwrite(descriptor, memoryview(data)[done:], start + done)

    @contextmanager
    def _open(self, name: str, window: Window) -> Iterator[tuple[int, int]]:
        region = self.check(name, window)
        try:
            with open(region.path, "r+b", buffering=0) as file:  # noqa: PTH123
                found = os.fstat(file.fileno())
                if (found.st_dev, found.st_ino) != region.identity:
                    raise unknown_region(window.region)
                if found.st_size < region.offset + window.offset + window.size:
                    raise _shrunk(window)
                yield file.fileno(), region.offset + window.offset
        except OSError as error:
            raise InvalidRequest(
                f"shared memory region {quote(window.region)} cannot be used: {error.strerror}"
            ) from None


def _shrunk(window: Window) -> InvalidRequest:
    return InvalidRequest(f"shared memory region {quote(window.region)} has shrunk since it was registered")
