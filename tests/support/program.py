"""One of our programs as a real process, with a log that a test can wait on."""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

PROJECT = Path(__file__).parents[2]
PATIENCE = int(os.environ.get("HOTSERVE_TEST_PATIENCE", 90))


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    paths = os.pathsep.join(filter(None, [str(PROJECT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": paths, "no_proxy": "127.0.0.1", **(extra or {})}


def run(module: str, *flags, cwd: Path | None = None, env=None) -> subprocess.CompletedProcess:
    command = [sys.executable, "-m", module, *map(str, flags)]
    return subprocess.run(
        command, cwd=cwd, env=environment(env), capture_output=True, text=True, timeout=PATIENCE
    )


class Program:
    def __init__(self, module: str, flags: Sequence, cwd: Path, prefix: Sequence[str] = (), env=None) -> None:
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-m", module, *map(str, flags)],
            cwd=cwd,
            env=environment({"PWD": str(cwd), **(env or {})}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        self.lines: list[str] = []
        self._unread = 0
        self._ended = False
        self._changed = threading.Condition()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def log(self) -> str:
        return "".join(self.lines)

    def expect(self, pattern: str) -> str:
        """Wait for a matching line that comes after the one last expected."""
        deadline = time.monotonic() + PATIENCE
        with self._changed:
            while True:
                left = deadline - time.monotonic()
                self._changed.wait_for(lambda: self._ended or self._unread < len(self.lines), left)
                assert left > 0 and self._unread < len(self.lines), f"no {pattern!r} in:\n{self.log}"
                self._unread += 1
                if re.search(pattern, line := self.lines[self._unread - 1]):
                    return line

    def wait(self) -> int:
        """Children inherit the log, so this returns only once they have all exited too."""
        status = self.process.wait(PATIENCE)
        self._reader.join(PATIENCE)
        assert self._ended, "a child process outlived its parent"
        return status

    def kill(self) -> None:
        self.process.kill()
        self.wait()

    def _read(self) -> None:
        with self.process.stdout as stream:
            for line in stream:
                with self._changed:
                    self.lines.append(line)
                    self._changed.notify_all()
        with self._changed:
            self._ended = True
            self._changed.notify_all()
