"""A `hotserve` command that cannot outlive the replica that runs it."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from serving.channel.process import become_child

_TAIL_BYTES = 2000
STOP_SECONDS = 30


class Child:
    def __init__(self, name: str, process: asyncio.subprocess.Process) -> None:
        self._name = name
        self._process = process
        self._tail = b""
        self.ended = asyncio.create_task(self._pass_log_on())

    @classmethod
    async def start(cls, arguments: Sequence[str], folder: Path, variables: Mapping[str, str]) -> Self:
        """The kernel ties the child to the calling thread, so call this from the replica's event loop."""
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", __name__, str(os.getpid()), *arguments),
            cwd=folder,
            env={**os.environ, **variables},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        return cls(arguments[0], process)

    def failure(self) -> RuntimeError:
        """For a child that has ended. Ray shows it as the reason."""
        words = self._tail.decode(errors="replace").strip()
        return RuntimeError(f"`hotserve {self._name}` ended with status {self._process.returncode}:\n{words}")

    async def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._process.terminate()
            await asyncio.wait([self.ended], timeout=STOP_SECONDS)
            self._process.kill()

    async def _pass_log_on(self) -> int:
        assert self._process.stdout
        while chunk := await self._process.stdout.read(1 << 16):
            self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
            sys.__stderr__.buffer.write(chunk)  # type: ignore[union-attr]
            sys.__stderr__.flush()  # type: ignore[union-attr]
        return await self._process.wait()


if __name__ == "__main__":
    become_child("replica", int(sys.argv[1]))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    os.execv(sys.executable, [sys.executable, "-m", "serving.cli", *sys.argv[2:]])
