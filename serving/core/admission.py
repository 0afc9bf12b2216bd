"""Flags for how many clients a server takes, and for how long after it is told to stop."""

import argparse

from serving.core.arguments import between
from serving.core.config import Limits


def add_admission_flags(group: argparse._ArgumentGroup, separator: str) -> None:
    """`separator` is what the dialect puts between the words of a flag."""
    group.add_argument(
        f"--max{separator}connections",
        type=between(int, 1, 1 << 20),
        metavar="N",
        default=Limits().max_connections,
        help="open connections in each gateway (default: %(default)s)",
    )
    group.add_argument(
        f"--stop{separator}delay",
        type=between(float, 0, 3600),
        metavar="SECONDS",
        default=0.0,
        help="at a stop, serve on for this long while unready, so that a load balancer notices (default: 0)",
    )
