"""What has happened to the models since the server began: how often, and the latest with their times."""

import time
from collections import Counter, deque
from typing import Literal

from msgspec import Struct

from serving.channel.control import RouteTable

Happening = Literal["swap", "rejection", "rollback", "automatic rollback", "worker lost"]

_MARKS = 500


class Mark(Struct):
    time: float
    model: str
    what: Happening
    version: str


class Journal:
    """It goes by the model's name, so its counts outlast versions, tracks and unloading."""

    def __init__(self) -> None:
        self.counts: Counter[tuple[str, Happening]] = Counter()
        self.marks: deque[Mark] = deque(maxlen=_MARKS)
        self._versions: dict[tuple[str, str], str | None] = {}  # by route

    def note(self, model: str, what: Happening, version: str) -> None:
        self.counts[model, what] += 1
        self.marks.append(Mark(time.time(), model, what, version))

    def follow(self, routes: RouteTable) -> None:
        """A swap is a route that leads to another version than it did, whatever brought that about."""
        before, self._versions = self._versions, {}
        for model, labels in routes.items():
            successor = None
            for label, targets in labels.items():
                old = before.get((model, label))
                new = self._versions[model, label] = targets[0].served.version if targets else old
                successor = new if old not in (None, new) else successor
            if successor:
                self.note(model, "swap", successor)
