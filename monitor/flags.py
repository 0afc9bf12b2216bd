"""The command line: Paddle Serving's monitor flags, with defaults that make one URL enough."""

import argparse
import copy
import json
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monitor.remote_flags import Parser, add_remote_flags, count, expanded, seconds, source_of
from monitor.settings import Limits, Settings

_WHOLE_PROCESS = ("models", "once", "debug", "log_format")
_REPEATABLE = ("header", "public_key")


@dataclass(frozen=True)
class Command:
    models: list[Settings]
    once: bool
    debug: bool
    log_format: str


def parse(argv: Sequence[str] | None, program: str | None = None) -> Command:
    parser = _parser(program)
    flags = parser.parse_args(argv)
    if not flags.models and not flags.remote_path:
        parser.error("give --remote_path, or --models with a file")
    try:
        models = list(_models_in_file(parser, flags)) if flags.models else [flags]
    except (OSError, ValueError) as error:
        parser.error(f"{flags.models}: {error}")
    return Command([_settings(model) for model in models], flags.once, flags.debug, flags.log_format)


def _models_in_file(parser: Parser, flags: argparse.Namespace) -> Iterator[argparse.Namespace]:
    """Each table becomes flags on top of the command line's, so both are checked in the same way."""
    content = flags.models.read_bytes()
    shared = tomllib.loads(content.decode(json.detect_encoding(content)))
    tables = shared.pop("model", None)
    if not tables or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ValueError("expected one [[model]] table for each model")
    parser.exit_on_error = False
    for number, table in enumerate(tables, 1):
        try:
            arguments = [
                flag for key, value in (shared | table).items() for flag in _as_flags(key, value, flags)
            ]
            model = parser.parse_args(arguments, copy.copy(flags))
            if not model.remote_path:
                raise ValueError("remote_path is missing")
        except (argparse.ArgumentError, ValueError) as error:
            raise ValueError(f"model {number}: {error}") from None
        yield model


def _as_flags(key: str, value: Any, known: argparse.Namespace) -> list[str]:
    if key not in known or key in _WHOLE_PROCESS:
        raise ValueError(f"{key!r} is not a setting of a model")
    values = value if isinstance(value, list) and key in _REPEATABLE else [value]
    if any(type(value) not in (str, int, float) for value in values):
        raise ValueError(f"{key} must be text or a number")
    return [f"--{key}={value}" for value in values]


def _settings(flags: argparse.Namespace) -> Settings:
    local_path = Path(flags.local_path).expanduser().absolute()
    return Settings(
        source=source_of(flags),
        target=local_path / flags.local_model_name,
        tmp=local_path / flags.local_tmp_path,
        stamp_name=flags.local_timestamp_file,
        unpacked_name=flags.unpacked_filename,
        interval=flags.interval,
        limits=Limits(flags.max_release_bytes, flags.max_release_files),
        public_keys=tuple(path.expanduser() for path in flags.public_key or ()),
        model_id=flags.model_id,
    )


class _Help(argparse.ArgumentDefaultsHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str | None:
        return super()._get_help_string(action) if action.default else action.help


def _parser(program: str | None) -> Parser:
    parser = Parser(
        prog=program,
        usage="%(prog)s (--remote_path URL | --models FILE) [options]",
        description="Follow a remote store, and install each release into a model folder.",
        formatter_class=_Help,
    )
    add = parser.add_argument
    add("--remote_path", type=expanded, metavar="PATH", help="the folder on the store, or its whole URL")
    add("--models", type=Path, metavar="FILE", help="a TOML file with a [[model]] table of flags for each")
    add("--once", action="store_true", help="poll once, install, and exit with 0 if up to date")
    add("--interval", default=10, type=seconds, metavar="SECONDS", help="time between polls")
    add("--public_key", action="append", type=Path, metavar="FILE", help="accept only what such a key signed")
    add("--debug", action="store_true", help="log every poll")
    add("--log_format", choices=["text", "json"], default="text", help="json writes an object a line")
    add_remote_flags(parser)

    add = parser.add_argument_group("this machine").add_argument
    add("--local_path", default="deploy_model", metavar="PATH", help="holds the model folder")
    add("--local_model_name", default="", metavar="NAME", help="the model folder; if empty, --local_path")
    add("--local_timestamp_file", default="fluid_time_file", metavar="NAME", help="touched after an install")
    add("--local_tmp_path", default="_tmp", metavar="PATH", help="for zips, under --local_path")
    add("--max_release_bytes", default=Limits.size, type=count, metavar="N", help="packed or unpacked")
    add("--max_release_files", default=Limits.files, type=count, metavar="N", help="entries in a release")
    return parser
