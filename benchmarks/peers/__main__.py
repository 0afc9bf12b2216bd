"""hotserve beside the real Triton and TorchServe."""

import argparse
import shlex
import signal
import sys

from benchmarks.peers import ratios
from benchmarks.peers.compare import Bench, print_results
from benchmarks.report import machine
from tests.support.old_python import require

PARTS = ("ratios",)


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.peers",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--only", nargs="+", default=(), metavar="SUBSTRING", help="of the rows' names")
    parser.add_argument("--ours_only", action="store_true", help="start no peer")
    parser.add_argument(
        "--server_flags", type=shlex.split, default=(), help="as in --server_flags='--gateways 2'"
    )
    parser.add_argument("--seconds", type=float, default=1, help="of each measurement (default: 1)")
    parser.add_argument("--rounds", type=int, default=3, help="(default: 3)")
    flags = parser.parse_args()
    require("h2load", "to send the load (Debian has it in nghttp2-client)")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    bench = Bench(flags.seconds, flags.rounds, flags.only, flags.ours_only, flags.server_flags)
    print(machine(), flush=True)
    print_results("Against the peers", ratios.measure(bench))
    return bench.faults.exit_status()


if __name__ == "__main__":
    sys.exit(main())
