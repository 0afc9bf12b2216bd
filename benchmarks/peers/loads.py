"""What is sent to a server for one row of a table, and what that costs the server."""

import json
import re
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.peers import h2load
from benchmarks.peers.calls import MODEL, Call, Unfit
from benchmarks.peers.servers import Contender
from benchmarks.workload import Arrays
from tests.compat.triton.peer import perf_analyzer

_FEWEST_EACH = 6  # requests of each of several clients, or a run would be all beginning and end
_WINDOWS = 3  # the fewest that perf_analyzer reports on


@dataclass(frozen=True)
class Row:
    name: str
    calls: Sequence[Call]  # sent at the same time
    clients: int = 16
    target: float | None = None
    streamed: tuple[Arrays, Arrays] | None = None  # inputs and answers, for perf_analyzer
    our_flags: tuple[str, ...] = ()
    engine_alone: Callable[[float], "Figure"] | None = None  # takes seconds; it is timed in the same rounds


class Figure(NamedTuple):
    rate: float
    cpu_seconds: float  # for each request, over all of the server's processes


class Load:
    """A row on a server. Its answers are checked when this is made, and again by `verify`."""

    def __init__(self, row: Row, server: Contender) -> None:
        self.row, self.server = row, server
        self.port = server.grpc_port if row.calls[0].is_grpc else server.port
        self.sizes = self.verify()
        self.rate = 0.0

    def verify(self) -> list[int]:
        return [call.verify(self.port) for call in self.row.calls]

    def warm(self, seconds: float) -> None:
        """Sends ever longer runs. The last one's rate sets the count of the next measurement."""
        count, spent = self.row.clients, 0.0
        while spent < 0.8 * seconds and not self.row.streamed:
            run = self._send(count)
            spent, self.rate = spent + run.count / run.rate, run.rate
            count = min(run.count * 10, int(run.rate * max(seconds - spent, seconds / 2)))

    def measure(self, seconds: float) -> Figure:
        before, streamed = self.server.cpu_seconds(), self.row.streamed
        run = self._stream(*streamed, seconds) if streamed else self._send(self.rate * seconds)
        self.rate = run.rate
        return Figure(run.rate, (self.server.cpu_seconds() - before) / run.count)

    def peak_megabytes(self, seconds: float) -> float:
        """In a run of its own, since reading a process's memory map holds the process up."""
        with ThreadPoolExecutor(1) as pool:
            run = pool.submit(self.measure, seconds)
            peak = self.server.megabytes()
            while wait([run], 0.05).not_done:
                peak = max(peak, self.server.megabytes())
        run.result()
        return peak

    def _send(self, count: float) -> h2load.Run:
        clients = self.row.clients
        fewest = 1 if clients == 1 else _FEWEST_EACH * clients
        return h2load.send(self.port, self.row.calls, self.sizes, clients, max(fewest, int(count)))

    def _stream(self, inputs: Arrays, answers: Arrays, seconds: float) -> h2load.Run:
        """perf_analyzer itself compares every reply with `answers`, byte for byte."""
        data = {
            key: [{name: array.ravel().tolist() for name, array in arrays.items()}]
            for key, arrays in {"data": inputs, "validation_data": answers}.items()
        }
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump(data, file)
            file.flush()
            done = perf_analyzer(
                *("-m", MODEL, "-i", "grpc", "-u", f"127.0.0.1:{self.port}", "--streaming", "--async"),
                *(f"--concurrency-range={self.row.clients}", f"--input-data={file.name}"),
                f"--measurement-interval={max(100, seconds * 1000 / _WINDOWS):.0f}",
                "--stability-percentage=999",
            )
        found = re.search(r"Request count: (\d+)\s.*?Throughput: ([\d.e+]+)", done.stdout, re.DOTALL)
        if done.returncode or not found or not int(found[1]):
            raise Unfit(f"perf_analyzer: {(done.stdout + done.stderr)[-400:]}")
        return h2load.Run(int(found[1]), float(found[2]))
