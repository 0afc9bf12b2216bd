"""Notices when a model's stamp file is touched."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Callable
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer

from serving.supervisor.waiting import wait_at_most

log = logging.getLogger(__name__)

_POLL_SECONDS = 2.0  # inotify sees nothing on NFS
LEVELS_ABOVE = 2
_WRITES = (events.FileAttribEvent, events.FileModifiedEvent)
_ARRIVALS = (events.FileCreatedEvent, events.FileMovedEvent, events.DirCreatedEvent, events.DirMovedEvent)

Identity = tuple[int, int, int]


class StampWatcher(events.FileSystemEventHandler):
    """Events only prompt a look at the stamps, so a lost or a spurious event does no harm."""

    def __init__(self, folder: Path, stamp_name: str, poll_seconds: float = _POLL_SECONDS) -> None:
        self._poll_seconds = poll_seconds
        self._folder = folder
        self._stamp_name = stamp_name
        self._loop = asyncio.get_running_loop()
        self._prompted = asyncio.Event()
        self._seen = self._stamps()
        self._then: Callable[[], None] | None = None
        self.looked_at = 0.0

    def prompt(self, then: Callable[[], None]) -> None:
        self._then = then
        self._prompted.set()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        # A log beside the stamp may be written to all the time.
        if not isinstance(event, _WRITES) or Path(os.fsdecode(event.src_path)).name == self._stamp_name:
            self._loop.call_soon_threadsafe(self._prompted.set)

    async def run(self, on_touched: Callable[[], None]) -> None:
        observer = Observer()
        observer.start()
        watched = None
        try:
            while True:
                # A folder may have been replaced, or a link flipped, which leaves its watch on the old one.
                if (folders := await asyncio.to_thread(self._folders)) != watched:
                    watched = folders
                    observer.unschedule_all()
                    for folder, _ in folders:
                        try:
                            observer.schedule(self, str(folder), event_filter=[*_WRITES, *_ARRIVALS])
                        except OSError as error:
                            log.debug("only polling %s: %s", folder, error)
                began = time.monotonic()
                stamps = await asyncio.to_thread(self._stamps)
                if stamps.items() - self._seen.items():  # a stamp that goes away orders nothing
                    on_touched()
                self._seen, self.looked_at = stamps, began
                if self._then is not None:
                    self._then()
                    self._then = None
                await wait_at_most(self._prompted, self._poll_seconds)
                self._prompted.clear()
        finally:
            observer.stop()

    def _stamp_paths(self) -> list[Path]:
        around = [self._folder, *self._folder.parents[:LEVELS_ABOVE]]
        # The model itself may lie one level down.
        with contextlib.suppress(OSError):
            around += [stamp.parent for stamp in self._folder.glob(f"[!.]*/{self._stamp_name}")]
        return [folder / self._stamp_name for folder in around]

    def _stamps(self) -> dict[Path, Identity]:
        """Any difference counts, since a stamp's time can go backwards."""
        found = {}
        for path in self._stamp_paths():
            with contextlib.suppress(OSError):
                stat = path.stat()
                found[path] = (stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns)
        return found

    def _folders(self) -> set[tuple[Path, int]]:
        found = set()
        for path in self._stamp_paths():
            with contextlib.suppress(OSError):
                found.add((Path(os.path.realpath(path.parent)), path.parent.stat().st_ino))
        return found
