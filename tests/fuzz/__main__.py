"""Runs one target under atheris. An input that fails is saved, and `--replay` runs it again."""

import argparse
import random
import sys
from pathlib import Path

import atheris

from tests.fuzz import targets

_FOLDER = Path(__file__).parents[2] / "build" / "fuzz"
_SEEDS, _SEED_BYTES = 200, 512


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("target", choices=targets.NAMES)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--replay", type=Path, metavar="FILE")
    flags = parser.parse_args()
    if flags.replay:
        targets.load(flags.target)(flags.replay.read_bytes())
        return
    # A target builds a valid message from any bytes, so random ones are a good start.
    corpus = _FOLDER / flags.target
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in range(_SEEDS):
        (corpus / f"seed-{seed}").write_bytes(random.Random(seed).randbytes(_SEED_BYTES))
    with atheris.instrument_imports(include=["serving"]):
        check = targets.load(flags.target)
    options = [f"-max_total_time={flags.seconds}", "-timeout=20", "-max_len=2048", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={corpus}-", *options], check)
    atheris.Fuzz()


main()
