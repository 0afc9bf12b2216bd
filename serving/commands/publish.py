"""`hotserve publish`: check a model, upload it, and announce it to the monitors."""

import argparse
import signal
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from monitor import keys, logs
from monitor.errors import SetupError, UpdateError
from monitor.publish import Options, Publisher
from monitor.remote_flags import Parser, add_remote_flags, count, expanded, source_of
from serving.commands.help_text import add_examples
from serving.core.errors import LoadError

MOST_KEPT = 100  # the donefile lists them, and a monitor reads only its beginning


def main(arguments: Sequence[str] | None = None, program: str = "hotserve publish") -> int:
    parser = _parser(program)
    flags = parser.parse_intermixed_args(arguments)
    if bool(flags.new_key) == bool(flags.model) or (flags.model and not flags.remote_path):
        parser.error("give DIR and URL, or --new_key alone")
    if flags.keep > MOST_KEPT:
        parser.error(f"--keep is at most {MOST_KEPT}")
    logs.configure(debug=False, speaker="publish")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: sys.exit(128 + number))  # so that clean-up runs
    try:
        print(_new_key(flags.new_key) if flags.new_key else _publish(flags))
    except LoadError as error:
        print(f"{program}: nothing was uploaded, since the check failed: {error}", file=sys.stderr)
        return 1
    except (SetupError, UpdateError, OSError) as error:
        print(f"{program}: {logs.redact(str(error))}", file=sys.stderr)
        return 1
    return 0


def _new_key(private: Path) -> str:
    public = keys.create_pair(private)
    return f"publish with --private_key {private}, and start monitors with --public_key {public}"


def _publish(flags: argparse.Namespace) -> str:
    options = Options(
        flags.private_key, flags.model_id, flags.unpacked_filename, flags.keep, not flags.no_plain_copy
    )
    publisher = Publisher(source_of(flags), options)
    manifest = publisher.publish(flags.model, None if flags.no_check else partial(_check, flags.model))
    signed = "signed" if manifest.signature else "not signed"
    return f"published {publisher.location()}: {manifest.size} bytes, sha256 {manifest.sha256}, {signed}"


def _check(source: Path, unpacked: Path) -> None:
    from serving.commands.check import check_release  # here, since it brings in most of the server

    try:
        for line in check_release(unpacked):
            print(line, flush=True)
    except LoadError as error:
        raise LoadError(str(error).replace(str(unpacked), str(source))) from None


def _parser(program: str) -> Parser:
    parser = Parser(
        program,
        usage="%(prog)s DIR URL [options]\n       %(prog)s --new_key FILE",
        description="Checks a model, uploads it, and last of all writes the donefile that monitors follow.",
    )
    add = parser.add_argument
    add("model", nargs="?", type=Path, metavar="DIR", help="the model's folder, its one file, or an archive")
    add("remote_path", nargs="?", type=expanded, metavar="URL", help="the monitors' --remote_path")
    add("--no_check", action="store_true", help="do not load the model first")
    add("--private_key", type=Path, metavar="FILE", help="sign the release")
    add("--new_key", type=Path, metavar="FILE", help="only write a new key pair, to FILE and FILE.pub")
    add("--keep", default=Options.keep, type=count, metavar="N", help="releases to leave there (default: 3)")
    add("--no_plain_copy", action="store_true", help="upload once; older monitors will miss the release")
    add_remote_flags(parser)
    add_examples(parser, "my_model s3://models/ocr", "my_model /mnt/releases --private_key release.key")
    return parser
