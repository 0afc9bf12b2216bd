"""Swaps a server's model again and again under load, and finds what its clients noticed."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.load import Load, Replies
from benchmarks.report import Faults, ms, say, table
from benchmarks.served import Served
from benchmarks.subject import Subject
from benchmarks.workload import Workload

_WARM_UP_SECONDS = 1.0
_LIMIT_SECONDS_PER_SWAP = 60.0


@dataclass(frozen=True)
class Swap:
    version: str
    setup: str  # the one that it went live on
    stamped: float
    at_rest: float  # the old worker has exited or is in reserve, and a new standby is ready


@dataclass(frozen=True)
class SwapRun:
    replies: Replies
    swaps: Sequence[Swap]
    models: dict[str, int]  # whose answers each version must give
    calm_until: float
    problem: str | None  # what cut the run short

    def check(self, faults: Faults, label: str) -> None:
        faults.check(label, self.replies, self.models)
        if self.problem:
            faults.add(f"{label}: {self.problem}")

    def stamp_to_live(self) -> list[float]:
        return [self.replies.first_from(swap.version) - swap.stamped for swap in self.swaps]

    def setups(self) -> str:
        setups = [swap.setup for swap in self.swaps]
        return ", ".join(f"{setup} ({setups.count(setup)})" for setup in dict.fromkeys(setups))

    def print_each(self) -> None:
        rows, since = [], self.calm_until
        for number, (swap, live) in enumerate(zip(self.swaps, self.stamp_to_live(), strict=True), 1):
            gap, at = self.replies.longest_gap(since, swap.at_rest)
            rate, at, since = self.replies.rate(since, swap.at_rest), at - swap.stamped, swap.at_rest
            times = f"{live:.2f}", f"{swap.at_rest - swap.stamped:.2f}"
            rows.append((number, *times, f"{rate:,.0f}", ms(gap), f"{at:+.3f}", f"{at - live:+.3f}"))
        head = ["Swap", "Stamp to live, s", "Stamp to rest, s", "Requests/s", "Longest gap, ms"]
        table("Each swap", [*head, "Its start from the stamp, s", "From going live, s"], rows)


def run_swaps(
    server: Served,
    subjects: Sequence[Subject],
    workload: Workload,
    clients: int,
    count: int,
    calm_seconds: float = 0.0,
    processes: int = 0,
) -> SwapRun:
    """The server has the first subject, and gets each in turn after `calm_seconds` of the same load."""
    models, swaps, problem = {server.model()["version"]: 0}, [], None
    limit = _WARM_UP_SECONDS + calm_seconds + count * _LIMIT_SECONDS_PER_SWAP
    with Load(server.port, workload, clients, limit, processes) as load:
        time.sleep(_WARM_UP_SECONDS)
        start = time.monotonic()
        time.sleep(calm_seconds)
        calm_until = time.monotonic()
        for number in range(1, count + 1):
            server.deployment.install(subjects[number % len(subjects)])
            stamped = server.deployment.stamp()
            line = server.expect(r"version \w+ is live| ERROR ")
            if not (live := re.search(r"version (\w+) is live", line)):
                problem = f"swap {number} failed: {line.strip()}"
                break
            say(f"swap {number}, after {time.monotonic() - stamped:.2f} s: {line[live.start() :].strip()}")
            models[live[1]], setup = number % len(subjects), server.setup()
            server.rest()
            swaps.append(Swap(live[1], setup, stamped, time.monotonic()))
        if not swaps:
            raise RuntimeError(problem or "there were no swaps")
        return SwapRun(load.finish(start), swaps, models, calm_until, problem)
