"""`bench`: sweeps batch size and concurrency against a running server."""

import argparse
import os
import resource
import signal
import sys
import time
from collections.abc import Iterator, Sequence

import msgspec
from tqdm import tqdm

from serving.client.settings import Settings, parse_endpoints
from serving.commands.bench.flags import TOKEN_VARIABLE, parse_flags
from serving.commands.bench.load import Window, ask_once, measure
from serving.commands.bench.plot import draw
from serving.commands.bench.results import HEADING, Point, remarks, row, summarize
from serving.commands.bench.target import BenchFailed, Target
from serving.commands.bench.workload import messages
from serving.commands.terminal import harmless
from serving.core.extras import require


def main(argv: Sequence[str], program: str) -> int:
    flags = parse_flags(list(argv), program)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the client processes are ended
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # a socket for each client
    try:
        if flags.plot:
            require("matplotlib.figure", "bench")  # before the run, not after it
        return _bench(flags)
    except (BenchFailed, ImportError, ValueError, OSError, msgspec.ValidationError) as error:
        print(harmless(f"{program}: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _bench(flags: argparse.Namespace) -> int:
    target = _target(flags)
    requests = list(messages(target, flags))
    if not flags.json:
        print(HEADING, flush=True)
    points = []
    for point in _sweep(target, requests, flags):
        points.append(point)
        if not flags.json:
            tqdm.write(row(point))
            sys.stdout.flush()
    if flags.json:
        report = {"model": harmless(flags.model), "seconds": flags.seconds, "results": points}
        print(msgspec.json.format(msgspec.json.encode(report).decode()))
    for remark in remarks(points):
        print(harmless(remark), file=sys.stderr if flags.json else sys.stdout)
    if flags.plot:
        draw(harmless(flags.model), points, flags.plot)
    return int(any(point.failed for point in points))


def _target(flags: argparse.Namespace) -> Target:
    tls = {name: getattr(flags, name) for name in ("ca_file", "cert_file", "key_file")}
    settings = Settings(timeout=flags.timeout, token=os.environ.get(TOKEN_VARIABLE), **tls)
    host = f"[{flags.host}]" if ":" in flags.host and "://" not in flags.host else flags.host
    (endpoint,) = parse_endpoints(f"{'https://' if flags.tls else ''}{host}:{flags.port}", settings)
    return Target(endpoint, settings)


def _sweep(target: Target, requests: list[tuple[int, bytes]], flags: argparse.Namespace) -> Iterator[Point]:
    each = flags.warmup + flags.seconds
    tqdm.monitor_interval = 0  # no thread, since this process forks
    form = "{desc}{percentage:3.0f}% {bar} {remaining} left"
    total = each * len(requests) * len(flags.concurrency)
    with tqdm(total=total, bar_format=form, disable=None, leave=False, miniters=0) as bar:
        for batch, message in requests:
            # A request that fails alone is not worth a flood.
            if (first := ask_once(target, message)).failures:
                bar.update(min(each * len(flags.concurrency), total - bar.n))
                yield summarize(batch, 1, flags.seconds, [first])
                continue
            for clients in flags.concurrency:
                bar.set_description(f"batch {batch}, {clients} clients")
                start = time.monotonic() + flags.warmup
                window, done = Window(start, start + flags.seconds), bar.n + each

                def tick(end: float = window.end, done: float = done) -> None:
                    bar.update(min(done - max(end - time.monotonic(), 0), total) - bar.n)

                tallies = measure(target, message, clients, min(clients, flags.processes), window, tick)
                tick()
                yield summarize(batch, clients, flags.seconds, tallies)
