"""Argument types for the dialects' command lines."""

import argparse
import importlib.util
from collections.abc import Callable

from serving.core.extras import advice

_UNBOUNDED = 2**63


def between(kind: Callable[[str], float], low: float, high: float = _UNBOUNDED) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= (value := kind(text)) <= high:
            bounds = f"at least {low}" if high == _UNBOUNDED else f"from {low} to {high}"
            raise argparse.ArgumentTypeError(f"{text} is not {bounds}")
        return value

    return number


def add_transport_flag(parser: argparse.ArgumentParser, separator: str) -> None:
    def installed(name: str) -> str:
        if name == "native" and importlib.util.find_spec("ngh2") is None:
            raise argparse.ArgumentTypeError(advice("native-grpc"))
        return name

    parser.add_argument(
        f"--grpc{separator}transport",
        type=installed,
        choices=("grpcio", "native"),
        default="grpcio",
        help="native is up to three times as fast, on a younger library (default: %(default)s)",
    )


class Refuse(argparse.Action):
    """For an upstream flag that cannot be honoured. Its `const` says why."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        parser.error(f"{self.option_strings[0]} is not supported: {self.const}")
