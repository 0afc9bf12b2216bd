"""Starting the supervisor's child processes, and telling how they ended."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import serving

PROJECT_ROOT = Path(serving.__file__).parent.parent


class Process:
    """A direct child. Its pid cannot be reused before it is reaped here, so `kill` never hits another."""

    def __init__(self, pid: int, reap: Callable[[], int] | None = None) -> None:
        self.pid = pid
        self._reap = reap or (lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        self._loop = asyncio.get_running_loop()
        self._exit_code: asyncio.Future[int] = self._loop.create_future()
        try:
            threading.Thread(target=self._await_exit, daemon=True).start()
        except RuntimeError as error:  # a container's limit on processes counts threads too
            self.kill()
            self._reap()
            raise OSError(str(error)) from None

    def _await_exit(self) -> None:
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(lambda: self._exit_code.set_result(self._reap()))

    @property
    def is_running(self) -> bool:
        return not self._exit_code.done()

    async def wait(self) -> int:
        return await asyncio.shield(self._exit_code)

    def kill(self) -> None:
        if self.is_running:
            os.kill(self.pid, signal.SIGKILL)


def spawn(
    module: str,
    control: socket.socket,
    descriptors: Sequence[int],
    arguments: Sequence[str] = (),
    hosts_code: bool = False,
) -> Process:
    """Runs a module with the supervisor's pid and the control socket, which is closed here."""
    with control:
        child = subprocess.Popen(
            [sys.executable, "-m", module, str(os.getpid()), str(control.fileno()), *arguments],
            pass_fds=(control.fileno(), *descriptors),
            stdin=subprocess.DEVNULL,
            # The user's own folder may be replaced, or hold files that shadow our imports.
            cwd=PROJECT_ROOT,
            # Lanes are the unit of parallelism, and idle BLAS threads would spin.
            env=os.environ
            if hosts_code
            else {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", **os.environ},
        )
    return Process(child.pid, child.wait)


def describe_exit(code: int) -> str:
    return (
        f"was ended by signal {-code} ({signal.strsignal(-code)})"
        if code < 0
        else f"exited with status {code}"
    )


class Preload(NamedTuple):
    """Frameworks can clash in one process, so each of these has a forker of its own."""

    modules: tuple[str, ...]
    hosts_code: bool


class Forker:
    """The supervisor's side of `serving.worker.__main__`, which is started whenever it is needed."""

    def __init__(self, preload: Preload, shared_memory_fd: int) -> None:
        self.preload = preload
        self._shared_memory_fd = shared_memory_fd
        self._turn = asyncio.Lock()
        self._process: Process | None = None
        self._is_closed = False

    async def fork(self, control_fd: int, pulse_fd: int) -> Process:
        """Raises `OSError` if the forker dies, or the machine has no room for a process."""
        async with self._turn:
            if not self._is_closed and (self._process is None or not self._process.is_running):
                self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
                self._control.setblocking(False)
                arguments = [str(self._shared_memory_fd), *self.preload.modules]
                self._process = spawn(
                    "serving.worker", theirs, [self._shared_memory_fd], arguments, self.preload.hosts_code
                )
            pid = 0
            if not self._is_closed:
                socket.send_fds(self._control, [b"f"], [control_fd, pulse_fd])
                pid = int(await asyncio.get_running_loop().sock_recv(self._control, 16) or 0)
        if not pid:
            raise OSError("the process that imports the engines died, or could not fork")
        return Process(pid)

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()

    async def close(self) -> None:
        self._is_closed = True
        self.kill()
        if self._process is not None:
            await self._process.wait()
