"""How careful a server is with a new version. Every dialect takes the same flags for this."""

import argparse

from msgspec import Struct

from serving.core.arguments import between


class ReleasePolicy(Struct, frozen=True):
    max_drift: float | None = None
    probation: float = 60.0  # seconds
    canary: float = 0.0  # percent
    keep_versions: int = 3


_FLAGS = {
    "max_drift": (between(float, 0), "SHARE", "reject a version whose answers move by more, as in 0.05"),
    "probation": (between(float, 0), "SECONDS", "how long the old version backs the new one up; 0 is off"),
    "canary": (between(float, 0, 100), "PERCENT", "a new version first gets this share, for --probation"),
    "keep_versions": (between(int, 1, 100), "N", "versions kept on disk, to roll back to"),
}


def add_policy_flags(parser: argparse.ArgumentParser, separator: str) -> None:
    """`separator` is what the dialect puts between the words of a flag."""
    group, defaults = parser.add_argument_group("releases"), ReleasePolicy()
    for name, (kind, metavar, text) in _FLAGS.items():
        default = getattr(defaults, name)
        text += " (default: %(default)g)" if default else ""
        flag = f"--{name.replace('_', separator)}"
        group.add_argument(flag, type=kind, metavar=metavar, default=default, help=text)


def read_policy(flags: argparse.Namespace) -> ReleasePolicy:
    """Raises `ValueError`, with a message for the user."""
    if flags.canary and not flags.probation:
        raise ValueError("--canary lasts for --probation seconds, so that must be above 0")
    return ReleasePolicy(**{name: getattr(flags, name) for name in _FLAGS})
