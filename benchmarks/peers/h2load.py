"""Load from h2load, on loopback. It keeps no replies, so each is judged by its status and its size."""

import contextlib
import math
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.peers.calls import Call, Unfit
from tests.support.program import PATIENCE

_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6}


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
        reports = [_Report(process) for process in running]
    for call, size, report in zip(calls, sizes, reports, strict=True):
        if report.successes != each:
            raise Unfit(f"{each - report.successes} of {each} requests failed")
        if abs(report.data_bytes - each * size) > each * call.size_varies_by:
            raise Unfit(f"{each} replies of {size} bytes came to {report.data_bytes} bytes")
    return Run(each * len(calls), each * len(calls) / max(report.seconds for report in reports))


@contextlib.contextmanager
def paced(
    port: int, call: Call, size: int, clients: int, rate: float, seconds: float
) -> Iterator[list[Timeline]]:
    """Offers `rate` a second while the block runs, which ends after `seconds` with the list filled.

    A client has one request out at a time, and catches up after a late reply. Refusals are the caller's to judge.
    """
    with tempfile.NamedTemporaryFile() as log:
        flags = f"--rps={rate / clients}", f"-D{seconds * 1000:.0f}ms", f"--log-file={log.name}"
        with _h2load(port, call, clients, *flags) as process:
            yield (result := [])
            report = _Report(process)
        sent, status, latency = np.loadtxt(log.name, "int64", usecols=(0, 1, 2), ndmin=2).T
    if report.errored:
        raise Unfit(f"{report.errored} requests got no reply")
    if not (status != 200).any() and not 0 <= report.data_bytes - len(status) * size <= clients * size:
        raise Unfit(f"{len(status)} replies of {size} bytes came to {report.data_bytes} bytes")
    result.append(Timeline(sent / 1e6, status, latency / 1e6))


@contextlib.contextmanager
def _h2load(port: int, call: Call, clients: int, *flags: str) -> Iterator[subprocess.Popen[str]]:
    with tempfile.TemporaryDirectory(prefix="hotserve-benchmark-") as scratch:
        (body := Path(scratch, "body")).write_bytes(call.on_the_wire())
        command = [
            *("h2load", f"-c{clients}", f"-d{body}", *flags),
            *([] if call.is_grpc else ["--h1"]),
            *(f"-H{name}: {value}" for name, value in call.headers.items()),
            *(f"http://127.0.0.1:{port}{path}" for path in call.paths),
        ]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            try:
                yield process
            finally:
                process.kill()


class _Report:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        try:
            text = process.communicate(timeout=PATIENCE)[0]
        except subprocess.TimeoutExpired:
            raise Unfit(f"the replies took more than {PATIENCE} s") from None
        pattern = r"finished in ([\d.]+)(\w+),.* (\d+) succeeded.* (\d+) errored.* (\d+) 2xx.*\((\d+)\) data"
        if not (found := re.search(pattern, text, re.DOTALL)):
            raise RuntimeError(f"h2load gave no report:\n{text}")
        self.seconds = float(found[1]) * _SECONDS[found[2]]
        self.successes = min(int(found[3]), int(found[5]))
        self.errored, self.data_bytes = int(found[4]), int(found[6])
