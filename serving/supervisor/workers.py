"""The supervisor's side of a worker process."""

import asyncio
import contextlib
import os
import secrets
import signal
import socket

from serving.channel.arena import create_shared_memory
from serving.channel.control import (
    Collect,
    Failed,
    FromWorker,
    Load,
    Prepare,
    Remarks,
    Report,
    Retire,
    Vetted,
)
from serving.channel.frames import Channel
from serving.channel.pulse import PULSE_BYTES, Pulse
from serving.supervisor.children import Forker, Process, describe_exit

_PULSE_CHECK_SECONDS = 0.25
_REPORT_SECONDS = 1.0


class Crashed(Failed):
    """The worker died or hung while loading, so it could not say why."""


class WorkerProcess:
    """Forked at once, and then a standby until `load`."""

    def __init__(self, forker: Forker, prepare: Prepare) -> None:
        self.forker = forker
        self.prepare = prepare
        self.address = f"hotserve-worker/{secrets.token_hex(16)}"
        self.remarks: list[str] = []
        self.process: Process | None = None
        self._verdict: asyncio.Future[Vetted | Failed] = asyncio.get_running_loop().create_future()
        self._channel: Channel[FromWorker] = Channel(FromWorker, self._hear)
        self._killed = False
        self._report = b""
        self._reported = asyncio.Event()
        self._forked = asyncio.Event()
        self._life = asyncio.create_task(self._live(prepare))

    @property
    def is_usable(self) -> bool:
        return not self._verdict.done() and not self._killed

    async def _live(self, prepare: Prepare) -> str:
        try:
            with contextlib.ExitStack() as theirs_to_close:
                ours, theirs = socket.socketpair()
                theirs_to_close.enter_context(theirs)
                pulse_fd = create_shared_memory(PULSE_BYTES)
                theirs_to_close.callback(os.close, pulse_fd)
                self._pulse = Pulse(pulse_fd)
                self.process = await self.forker.fork(theirs.fileno(), pulse_fd)
        except OSError as error:
            self._hear(Failed("environment", f"no worker could be started: {error}"))
            return "never started"
        await self._channel.attach(ours)
        self._channel.send(prepare)
        self._forked.set()
        if self._killed:
            self.process.kill()
        code = await self.process.wait()
        await self._channel.closed  # its last words may still be in the socket
        del self._pulse  # it holds a descriptor, which would otherwise wait for the garbage collector
        if code == -signal.SIGKILL:
            self._hear(Failed("environment", "the worker was killed while loading; memory may have run out"))
        else:
            self._hear(Crashed("content", f"the worker {describe_exit(code)} while loading"))
        return describe_exit(code)

    def _hear(self, message: FromWorker) -> None:
        if isinstance(message, Remarks):
            self.remarks = message.remarks
        elif isinstance(message, Report):
            self._report = message.report
            self._reported.set()
        elif not self._verdict.done():
            self._verdict.set_result(message)
            self._forked.set()

    async def load(self, order: Load, timeout: float) -> Vetted | Failed:
        try:
            async with asyncio.timeout(timeout):
                await self._forked.wait()
                if not self._verdict.done():
                    self._channel.send(order)
                return await asyncio.shield(self._verdict)
        except TimeoutError:
            if self.process is None:
                self.forker.kill()  # it is the import that hangs
            self.kill()
            return Crashed("environment", f"the load did not finish within {timeout:g} s (--load_timeout)")

    async def watch(self, lanes: int, run_timeout: float) -> str:
        """Returns how the worker ended, killing it if it hangs."""
        while not (await asyncio.wait([self._life], timeout=_PULSE_CHECK_SECONDS))[0]:
            if self._pulse.longest_wait(lanes) > run_timeout + _PULSE_CHECK_SECONDS:
                await self.end()
                return f"was killed after hanging for {run_timeout:g} s (--run_timeout)"
        return self._life.result()

    async def report(self) -> bytes:
        """The last one, if the worker is too busy to give another."""
        self._reported.clear()
        self._channel.send(Collect())
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._reported.wait(), _REPORT_SECONDS)
        return self._report

    async def retire(self, deadline: float) -> None:
        self._channel.send(Retire())
        await asyncio.wait([self._life], timeout=deadline)
        await self.end()

    def kill(self) -> None:
        self._killed = True
        if self.process is not None:
            self.process.kill()

    async def end(self) -> None:
        self.kill()
        await asyncio.shield(self._life)
