"""Turns a track's folder into the version that is wanted."""

import asyncio
import time
from collections.abc import Callable, Collection
from pathlib import Path

from serving.core.errors import EnvironmentFault, LoadError
from serving.core.fleet import Track
from serving.supervisor.backoff import Backoff
from serving.supervisor.stamps import StampWatcher
from serving.supervisor.store import Version, VersionStore


class FolderSource:
    """Takes a snapshot at the start, at each stamp and at each new revision. It is the store's only user,
    so it also deletes the versions that are no longer in use."""

    def __init__(
        self,
        track: Track,
        root: Path,
        in_use: Callable[[], Collection[str]],
        on_snapshot: Callable[[Version | LoadError, bool], None],
        on_look: Callable[[], None],
    ) -> None:
        self.read_at = 0.0
        self._on_look = on_look
        self._track = track
        self._store = VersionStore(root, track.layout)
        self._turn = asyncio.Lock()  # at the store
        self._in_use = in_use
        self._on_snapshot = on_snapshot
        self._watcher = StampWatcher(track.folder, track.stamp_name) if track.stamp_name else None
        self._touched = True
        self._by_operator = track.by_operator
        self._is_copying = False
        self._wake = asyncio.Event()

    @property
    def is_reading(self) -> bool:
        return self._touched or self._is_copying

    @property
    def is_idle(self) -> bool:
        return not (self.is_reading or self._turn.locked())

    def follow(self, track: Track) -> None:
        before, self._track = self._track, track
        if (track.folder, track.revision) != (before.folder, before.revision):
            self.read_again()

    def read_again(self) -> None:
        self._by_operator |= self._track.by_operator
        self._touch()

    def has_looked_since(self, moment: float) -> bool:
        """At its stamps. If not, it does so now."""
        if self._watcher is None or self._watcher.looked_at >= moment:
            return True
        self._watcher.prompt(self._on_look)
        return False

    def has_read(self, moment: float) -> bool:
        """Whatever a stamp had announced by then."""
        return self.has_looked_since(moment) and not self.is_reading

    def tidy(self) -> None:
        self._wake.set()

    async def reopen(self, digest: str) -> Version:
        async with self._turn:
            return await asyncio.to_thread(self._store.reopen, digest)

    async def run(self) -> None:
        await asyncio.gather(self._follow(), *([self._watcher.run(self._touch)] if self._watcher else []))

    def _touch(self) -> None:
        self._touched = True
        self._wake.set()

    async def _follow(self) -> None:
        backoff = Backoff()
        retry: asyncio.TimerHandle | None = None
        while True:
            self._wake.clear()
            async with self._turn:
                if self._touched:
                    if retry is not None:
                        retry.cancel()
                    if await self._snapshot():
                        backoff.reset()
                    else:
                        retry = asyncio.get_running_loop().call_later(backoff.postpone(), self._touch)
                await asyncio.to_thread(self._store.keep_only, self._in_use())
            await self._wake.wait()

    async def _snapshot(self) -> bool:
        """False if it should be tried again."""
        by_operator, self._store.layout = self._by_operator, self._track.layout
        self._touched, self._by_operator, self._is_copying = False, False, True
        outcome: Version | LoadError
        try:
            outcome = await asyncio.to_thread(self._store.snapshot, self._track.folder)
        except LoadError as error:
            outcome = error
        self._is_copying, self.read_at = False, time.monotonic()
        self._on_snapshot(outcome, by_operator)
        return not isinstance(outcome, EnvironmentFault)
