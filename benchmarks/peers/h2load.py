"""Load from h2load, on loopback. It keeps no replies, so each is judged by its status and its size."""

import contextlib
import itertools
import math
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.peers.calls import Call, Unfit
from tests.support.program import PATIENCE

_PACE_ERROR = 0.03


class Run(NamedTuple):
    count: int
    rate: float


class Timeline(NamedTuple):
    """One entry for each reply."""

    sent: NDArray[np.float64]  # as time.time() counts
    status: NDArray[np.int64]
    latency: NDArray[np.float64]


def send(port: int, calls: Sequence[Call], sizes: Sequence[int], clients: int, count: int) -> Run:
    """The calls share the clients and the count. Raises unless every reply is a success of its size.

    A count, unlike a duration, leaves no reply half read, so the bytes must add up exactly.
    That is also what exposes a failed gRPC call, whose HTTP status is 200.
    """
    clients //= len(calls)
    each = clients * math.ceil(count / len(calls) / clients)
    with contextlib.ExitStack() as stack:
        running = [stack.enter_context(_h2load(port, call, clients, f"-n{each}")) for call in calls]
        for call, size, (process, _) in zip(calls, sizes, running, strict=True):
            _Report(process).check(call, size, each)
        return Run(each * len(calls), len(calls) * min(_rate(_timeline(log)) for _, log in running))


def _rate(replies: Timeline) -> float:
    """Counted from the start to the best moment in the run's second half.

    A run's end is not steady load: as the clients leave, Triton's batcher holds the last requests for 0.5 s.
    """
    done = np.sort(replies.sent + replies.latency) - replies.sent.min()
    return float((np.arange(1, done.size + 1) / done)[(done.size - 1) // 2 :].max())


def _timeline(log: Path) -> Timeline:
    sent, status, latency = np.loadtxt(log, "int64", usecols=(0, 1, 2), ndmin=2).T
    return Timeline(sent / 1e6, status, latency / 1e6)


@contextlib.contextmanager
def paced(
    port: int, call: Call, size: int, rate: float, seconds: float, gap: float | None = None
) -> Iterator[Callable[[], Timeline]]:
    """Offers `rate` requests a second, however slow the replies. Yields a function that waits for the end.

    Clients arrive evenly. Each sends a request every `gap` seconds, or just one if there is no gap.
    Whether a refusal is acceptable is for the caller to say.
    """
    clients = math.ceil(rate * (gap or seconds))
    count = clients * (math.ceil(seconds / gap) if gap else 1)
    # h2load starts a whole number of clients every whole number of milliseconds.
    period = next(
        ms for ms in itertools.count(1) if abs(round(due := rate * ms / 1000) - due) < _PACE_ERROR * due
    )
    flags = [f"-n{count}", f"-r{min(clients, round(rate * period / 1000))}", f"--rate-period={period}ms"]
    with _h2load(port, call, clients, *flags, *([f"--rps={1 / gap}"] if gap else [])) as (process, log):

        def finish() -> Timeline:
            report, replies = _Report(process, seconds + PATIENCE), _timeline(log)
            if missing := count - np.count_nonzero(replies.status > 0):
                raise Unfit(f"{missing} of {count} requests got no reply")
            if report.successes == count:
                report.check(call, size, count)
            return replies

        yield finish


@contextlib.contextmanager
def _h2load(port: int, call: Call, clients: int, *flags: str) -> Iterator[tuple[subprocess.Popen[str], Path]]:
    with tempfile.TemporaryDirectory(prefix="hotserve-benchmark-") as scratch:
        (body := Path(scratch, "body")).write_bytes(call.on_the_wire())
        log = Path(scratch, "log")
        command = [
            *("h2load", f"-c{clients}", f"-d{body}", f"--log-file={log}", *flags),
            *([] if call.is_grpc else ["--h1"]),
            *(f"-H{name}: {value}" for name, value in call.headers.items()),
            *(f"http://127.0.0.1:{port}{path}" for path in call.paths),
        ]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            try:
                yield process, log
            finally:
                process.kill()


class _Report:
    def __init__(self, process: subprocess.Popen[str], limit: float = PATIENCE) -> None:
        try:
            text = process.communicate(timeout=limit)[0]
        except subprocess.TimeoutExpired:
            raise Unfit(f"the replies took more than {limit:g} s") from None
        pattern = r" (\d+) succeeded.* (\d+) 2xx.*\((\d+)\) data"
        if not (found := re.search(pattern, text, re.DOTALL)):
            raise RuntimeError(f"h2load gave no report:\n{text}")
        self.successes, self.data_bytes = min(int(found[1]), int(found[2])), int(found[3])

    def check(self, call: Call, size: int, count: int) -> None:
        if self.successes != count:
            raise Unfit(f"{count - self.successes} of {count} requests failed")
        if abs(self.data_bytes - count * size) > count * call.size_varies_by:
            raise Unfit(f"{count} replies of {size} bytes came to {self.data_bytes} bytes")
