"""Gives each command's `--help` the same form."""

import argparse
import textwrap

_WIDTH = 78


def add_examples(parser: argparse.ArgumentParser, *examples: str, usage: str | None = None) -> None:
    """An example is what follows the command's name. `usage` replaces a list of flags too long to read."""
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.description = textwrap.fill(parser.description or "", _WIDTH)
    lines = "".join(f"\n  {parser.prog} {example}".rstrip() for example in examples)
    parser.epilog = f"{textwrap.fill(parser.epilog or '', _WIDTH)}\n\nexamples:{lines}".lstrip()
    if usage:
        parser.usage = f"%(prog)s {usage}"
