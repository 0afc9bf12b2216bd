"""hotserve, on its defaults, beside the real Triton and TorchServe on the best of their settings.

  ratios      the rows that have a target
  grpc        the grpcio transport against a bare grpcio server, and with two gateways
  swap        p99 while a model loads and retires
  footprint   start to first answer, and memory
  wide        other types, shapes and encodings, ten times the size, and twice the peak load

Both servers get the same bytes from h2load, or from perf_analyzer for streams, which shares the cores with
them. A reply is decoded and compared before and after each row, and every timed reply must be a success
of that size. The exit status is 1 if one was not.

`--json FILE --chart FILE.svg`, with no `--parts`, measures nothing and draws the saved results.
"""

import argparse
import resource
import shlex
import signal
import sys
from pathlib import Path

import msgspec

from benchmarks.peers import footprint, gateways, ratios, strain, swap, wide
from benchmarks.peers.compare import Bench, Result, print_results
from benchmarks.report import machine
from tests.support.old_python import require

PARTS = ("ratios", "grpc", "swap", "footprint", "wide")


class Saved(msgspec.Struct):
    machine: str
    results: dict[str, list[Result]]  # by part


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.peers",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, help="(default: all)")
    parser.add_argument("--only", nargs="+", default=(), metavar="SUBSTRING", help="of the rows' names")
    parser.add_argument("--ours_only", action="store_true", help="start no peer")
    parser.add_argument(
        "--server_flags", type=shlex.split, default=(), help="as in --server_flags='--gateways 2'"
    )
    parser.add_argument("--seconds", type=float, default=0.7, help="of each measurement (default: 0.7)")
    parser.add_argument("--rounds", type=int, default=3, help="(default: 3)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the ratios here")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw them, as .svg or .png")
    return parser.parse_args()


def _measure(bench: Bench, parts: list[str]) -> Saved:
    require("h2load", "to send the load (Debian has it in nghttp2-client)")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # for thousands of connections
    saved = Saved(machine(), {})
    print(saved.machine, flush=True)
    method = f"Medians of {bench.rounds} alternating rounds of about {bench.seconds:g} s."
    tables = {
        "ratios": ("Against the peers", ratios.measure),
        "grpc": ("The grpcio transport", gateways.measure),
        "wide": ("Other work", wide.measure),
    }
    reports = {
        "swap": [swap.report],
        "footprint": [footprint.report],
        "wide": [strain.report_growth, strain.report_overload],
    }
    for part in parts:
        if part in tables:
            title, measure = tables[part]
            saved.results[part] = measure(bench)
            print_results(title, saved.results[part], method)
        for report in reports.get(part, ()):
            report(bench)
    return saved


def main() -> int:
    flags = _parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    bench = Bench(flags.seconds, flags.rounds, flags.only, flags.ours_only, flags.server_flags)
    if flags.json and flags.chart and not flags.parts:
        saved = msgspec.json.decode(flags.json.read_bytes(), type=Saved)
    else:
        saved = _measure(bench, flags.parts or list(PARTS))
        if flags.json:
            flags.json.write_bytes(msgspec.json.format(msgspec.json.encode(saved)))
    if flags.chart:
        from benchmarks.peers.chart import draw  # only this needs matplotlib

        draw(saved.results.get("ratios", []), saved.machine, flags.chart)
    return bench.faults.exit_status()


if __name__ == "__main__":
    sys.exit(main())
