"""Tells which of a dead worker's calls it had not begun, since those may go to another whatever the model.

The worker sets a call's byte in shared memory before it runs it. A message could be lost with the worker.
"""

import numpy as np

from serving.channel.arena import Arena

_MAX_MARKS = 32 << 10


class Marks:
    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._bytes: memoryview | None = None  # held only while a call has a mark
        self._offset = 0
        self._given: dict[int, int] = {}  # by call
        self._free: list[int] = []

    def give(self, call_id: int) -> int | None:
        """The byte's offset in the shared memory, if there is room for it."""
        if self._bytes is None and (slot := self._arena.allocate(_MAX_MARKS)) is not None:
            self._bytes, self._offset = slot, self._arena.offset_of(np.asarray(slot)) or 0
        if self._bytes is None or len(self._given) == _MAX_MARKS:
            return None
        index = self._given[call_id] = self._free.pop() if self._free else len(self._given)
        self._bytes[index] = 0
        return self._offset + index

    def take_back(self, call_id: int) -> bool:
        """True if the call is known not to have begun."""
        if self._bytes is None or (index := self._given.pop(call_id, None)) is None:
            return False
        has_begun = self._bytes[index]
        self._free.append(index)
        if not self._given:
            self._bytes, self._free = None, []
        return not has_begun
