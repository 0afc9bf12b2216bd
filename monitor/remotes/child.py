"""Runs a store's own client, without a shell, so that it neither hangs the monitor nor outlives it."""

import ctypes
import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Generator, Sequence
from typing import IO

from monitor.stream import CHUNK_BYTES

_PR_SET_PDEATHSIG = 1
_PRCTL = getattr(ctypes.CDLL(None), "prctl", None)
_COMPLAINT_BYTES = 64 << 10


class ChildFailed(Exception):
    def __init__(self, how: str, complaints: str = "") -> None:
        # The cause comes last, but for the indented lines of a Java stack trace.
        lines = [line for line in complaints.splitlines() if line[:1].strip()]
        super().__init__(f"{how}: {lines[-1][:500]}" if lines else how)
        self.complaints = complaints


def output_of(
    command: Sequence[str], patience: float, stdin: IO[bytes] | None = None
) -> Generator[bytes, None, None]:
    """Yield what the command prints. It is killed after `patience` seconds without reading or printing."""
    with (
        tempfile.TemporaryFile() as complaints,
        subprocess.Popen(
            command,
            stdin=stdin or subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=complaints,
            bufsize=0,
            process_group=0,
            preexec_fn=_bind_to_parent,
        ) as child,
    ):
        assert child.stdout
        try:
            while _has_output(child.stdout, patience, stdin):
                if not (chunk := child.stdout.read(CHUNK_BYTES)):
                    child.wait(patience)
                    break
                yield chunk
        except subprocess.TimeoutExpired:
            pass
        finally:
            if hung := child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)  # a launcher script's JVM too
        if hung:
            raise ChildFailed(f"timed out after {patience:g} s of silence (--timeout)")
        if child.returncode:
            complaints.seek(max(0, complaints.seek(0, os.SEEK_END) - _COMPLAINT_BYTES))
            raise ChildFailed(
                f"ended with status {child.returncode}", complaints.read().decode(errors="replace")
            )


def _bind_to_parent() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # the monitor's threads block some
    if _PRCTL:
        _PRCTL(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _has_output(pipe: IO[bytes], patience: float, stdin: IO[bytes] | None) -> bool:
    watch = select.poll()
    watch.register(pipe, select.POLLIN)
    position = 0
    while not watch.poll(patience * 1000):
        # The child shares the file's position, which shows whether a silent upload advances.
        before, position = position, os.lseek(stdin.fileno(), 0, os.SEEK_CUR) if stdin else 0
        if position == before:
            return False
    return True
