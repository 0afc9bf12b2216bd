"""At a server's start, a track's last good version stands in for a folder that cannot serve."""

import asyncio
from collections.abc import Awaitable, Callable

from serving.core.errors import LoadError
from serving.supervisor.crew import Commons
from serving.supervisor.store import Version
from serving.supervisor.verdicts import Verdicts


class Fallback:
    """It is tried once."""

    def __init__(
        self, verdicts: Verdicts, commons: Commons, reopen: Callable[[str], Awaitable[Version]]
    ) -> None:
        self.is_allowed = verdicts.track.awaited  # until the first version serves or fails
        self._verdicts = verdicts
        self._commons = commons
        self._reopen = reopen
        self._task: asyncio.Task[None] | None = None

    @property
    def is_possible(self) -> bool:
        wanted = self._verdicts.wanted
        is_other = self._verdicts.last_good not in (None, wanted and wanted.digest)
        return self.is_allowed and self._task is None and is_other

    @property
    def is_busy(self) -> bool:
        return self._is_due or (self._task is not None and not self._task.done())

    def review(self) -> None:
        if self._is_due:
            self._task = self._commons.tasks.create_task(self._fall_back())

    @property
    def _is_due(self) -> bool:
        verdicts = self._verdicts
        has_failed = verdicts.serving is None and verdicts.problem is not None and not verdicts.candidate
        return has_failed and self.is_possible

    async def _fall_back(self) -> None:
        verdicts = self._verdicts
        try:
            version = await self._reopen(verdicts.last_good or "")
            if verdicts.serving is None and self.is_allowed:
                verdicts.fall_back_to(version)
        except LoadError as error:
            if verdicts.serving is None:
                verdicts.cannot_fall_back(str(error))
        self._commons.wake()
