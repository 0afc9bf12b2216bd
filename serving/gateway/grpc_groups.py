"""Lets the calls of a saturated grpcio go on in groups.

grpcio hands over one call every few turns of the event loop, so each would wake its worker by itself. In a
group they share that cost. Calls are held only while the loop has no time to spare, when they would be
queueing inside grpcio anyway.
"""

import asyncio
import time

_GROUP = 8
_SATURATED = 0.65  # of the time, on the loop's thread; waiting for the GIL takes much of the rest
_MOST_SECONDS = 0.005
# After a group that did not fill, as when a few clients each wait for their reply.
_FIRST_PAUSE_SECONDS, _LAST_PAUSE_SECONDS = 0.01, 2.0


class Groups:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._count = 0
        self._is_holding = False
        self._counted_at = self._cpu_then = self._paused_until = 0.0
        self._pause = _FIRST_PAUSE_SECONDS

    def join(self) -> asyncio.Future[None] | None:
        """What the call must await, if anything."""
        turn = None
        if self._is_holding:
            if not self._waiting:
                self._timer = self._loop.call_later(_MOST_SECONDS, self._give_up)
            self._waiting.append(turn := self._loop.create_future())
        self._count += 1
        if self._count == _GROUP:
            if self._is_holding:
                self._pause = _FIRST_PAUSE_SECONDS
                self._release()
            self._judge()
        return turn

    def _judge(self) -> None:
        now, cpu = time.monotonic(), time.thread_time()
        seconds = now - self._counted_at
        is_saturated = seconds < _MOST_SECONDS and cpu - self._cpu_then > _SATURATED * seconds
        self._is_holding = is_saturated and now > self._paused_until
        self._count, self._counted_at, self._cpu_then = 0, now, cpu

    def _give_up(self) -> None:
        self._is_holding, self._paused_until = False, time.monotonic() + self._pause
        self._pause = min(2 * self._pause, _LAST_PAUSE_SECONDS)
        self._release()

    def _release(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        waiting, self._waiting = self._waiting, []
        for turn in waiting:
            if not turn.done():
                turn.set_result(None)
