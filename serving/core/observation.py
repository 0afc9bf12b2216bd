"""What a server tells about its work. Every dialect takes the same flags for this."""

import argparse

from msgspec import Struct


class Observation(Struct, frozen=True):
    pass


def add_observation_flags(parser: argparse.ArgumentParser, separator: str) -> None:
    """`separator` is what the dialect puts between the words of a flag."""


def read_observation(flags: argparse.Namespace) -> Observation:
    return Observation()
