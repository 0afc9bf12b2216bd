"""Certificates and tokens that follow their files."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from serving.core.secret_files import read_secret

log = logging.getLogger(__name__)

T = TypeVar("T")

_POLL_SECONDS = 0.5


class Renewed(Generic[T]):
    """`load` raises `ValueError`. After the start, that leaves the last good value in use."""

    def __init__(self, files: Sequence[str], load: Callable[[], T]) -> None:
        self._files = files
        self._load = load
        loaded = self._look()
        self.current = load()
        self._following = asyncio.create_task(self._follow(loaded))

    async def _follow(self, loaded: object) -> None:
        """Contents are compared, since a mounted secret changes by a link, and times can stand still."""
        seen = loaded
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            before, seen = seen, await asyncio.to_thread(self._look)
            if seen != loaded and seen == before:  # at rest, so a new key has joined its certificate
                loaded = seen
                try:
                    self.current = await asyncio.to_thread(self._load)
                except (ValueError, OSError) as error:
                    log.error("%s; what was read before stays in use", error)
                else:
                    log.info("renewed from %s", ", ".join(self._files))

    def _look(self) -> object:
        try:
            return [read_secret(name) for name in self._files]
        except ValueError as error:
            return str(error)
