"""Runs the demo's commands, and ends them."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

PATIENCE = 120
# Neither need be on the PATH.
_PROGRAMS = {"python": [sys.executable], "hotserve": [sys.executable, "-m", "serving.cli"]}


class DemoFailed(Exception):
    pass


class Shell:
    """Shows each command, and runs it in the scratch folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log = folder / "log"
        self._started: list[subprocess.Popen[bytes]] = []

    def start(self, command: str, shown_after: str = " &") -> subprocess.Popen[bytes]:
        print(f"   $ {command}{shown_after}")
        program, *arguments = shlex.split(command)
        own = {"XDG_STATE_HOME": str(self.folder), "no_proxy": "127.0.0.1"}
        with self.log.open("a") as log:
            process = subprocess.Popen(
                [*_PROGRAMS.get(program, [program]), *arguments],
                cwd=self.folder,
                env=os.environ | own,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._started.append(process)
        return process

    def run(self, command: str) -> None:
        process = self.start(command, shown_after="")
        if process.wait():
            raise DemoFailed(f"`{command}` failed")
        self._started.remove(process)

    def wait_until(self, what: str, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if time.monotonic() > deadline or any(process.poll() is not None for process in self._started):
                raise DemoFailed(f"gave up waiting for {what}")
            time.sleep(0.05)

    def close(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not cut this short
        for process in reversed(self._started):
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
            process.wait()
