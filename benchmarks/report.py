"""Markdown tables go to stdout, and progress to stderr."""

import os
import platform
import re
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from benchmarks.load import Replies
from serving.machine import usable_cores

_STARTED = time.monotonic()


def say(text: str) -> None:
    print(f"[{time.monotonic() - _STARTED:4.0f} s] {text}", file=sys.stderr, flush=True)


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[object]], note: str = "") -> None:
    if not (rows := list(rows)):
        return
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (head, ["---"] * len(head), *rows)]
    print(f"\n### {title}\n", *lines, f"\n{note}\n" if note else "", sep="\n", flush=True)


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.2f}"


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{usable_cores()} cores of {model[1] if model else platform.machine()}, "
        f"Python {platform.python_version()}, load average {os.getloadavg()[0]:.1f}"
    )


class Faults:
    """Everything that makes a run's figures unfit to publish."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def add(self, fault: str) -> None:
        self.found.append(fault)
        say(f"FAULT: {fault}")

    def check(self, label: str, replies: Replies, models: Mapping[str, int] | None = None) -> None:
        say(
            f"{label}: {replies.rate():,.0f}/s, p50 {ms(replies.latency(50))} ms, "
            f"p99 {ms(replies.latency(99))} ms, longest gap {ms(replies.longest_gap()[0])} ms, "
            f"worst error {replies.worst_error:.1e}, generator on {replies.generator_cores:.2f} cores"
        )
        for reason, count in replies.failures.most_common(5):
            self.add(f"{label}: {count} failed: {reason}")
        if wrong := replies.wrong(models):
            self.add(f"{label}: {wrong} of {len(replies)} answers are wrong")

    def exit_status(self) -> int:
        for fault in self.found:
            print(f"FAULT: {fault}", flush=True)
        return int(bool(self.found))
