"""`hotserve convert`: from a Paddle inference model to a folder for the server and one for clients."""

import argparse
import importlib
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from serving.commands.help_text import add_examples
from serving.commands.new_files import require_unused, write_all
from serving.core.errors import EnvironmentFault, LoadError
from serving.core.extras import advice
from serving.core.spec import ModelFiles, ModelSpec
from serving.dialects.table import converter_of


def main(arguments: Sequence[str] | None = None, program: str = "python -m serving.convert") -> int:
    flags = _parser(program).parse_args(arguments)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so that clean-up runs
    try:
        _convert(flags)
    except (LoadError, ValueError, OSError) as error:
        print(f"{program}: {error}", file=sys.stderr)
        return 1
    return 0


def _convert(flags: argparse.Namespace) -> None:
    converter = converter_of("paddle")
    source, server, client = flags.dirname, flags.serving_server, flags.serving_client
    if not flags.show_proto:
        require_unused(server, "--serving_server")
        require_unused(client, "--serving_client")
    files = converter.find_source(source, flags.model_filename, flags.params_filename)
    spec, stored = _inspect(source, files)
    text, binary = converter.configs(files, spec, flags.feed_alias_names, flags.fetch_alias_names)
    if flags.show_proto:
        print(text, end="")
        return
    model = converter.model_files(files, stored, flags.model_filename, flags.params_filename)
    write_all(
        {
            **{server / name: [source / part for part in parts] for name, parts in model.items()},
            **converter.config_files(server, client, text, binary),
        }
    )
    print(f"wrote {server} and {client}; serve it with: hotserve serve --model {server}")


def _inspect(folder: Path, files: ModelFiles) -> tuple[ModelSpec, list[str]]:
    try:
        reader = importlib.import_module("serving.engines.paddle_inspect")
    except (ImportError, OSError) as error:
        raise EnvironmentFault(f"Paddle cannot be imported ({error}); {advice('cpu')}") from error
    return cast(tuple[ModelSpec, list[str]], reader.inspect(folder, files))


def _parser(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        program, description="Writes a Paddle inference model's folders for the server and for its clients."
    )
    flag = parser.add_argument
    flag("--dirname", required=True, type=Path, help="the model's folder, which is only read")
    flag("--model_filename", help="the graph's file (default: __model__, else the only graph there)")
    flag("--params_filename", help="the file of all parameters (default: one file each, else the graph's)")
    for side in ("server", "client"):
        name = f"serving_{side}"
        flag(f"--{name}", default=name, type=Path, help=f"a new or empty folder (default: {name})")
    for kind, tensors in (("feed", "inputs"), ("fetch", "outputs")):
        flag(f"--{kind}_alias_names", metavar="A,B", help=f"names for all {tensors}, in --show_proto's order")
    flag("--show_proto", nargs="?", const="yes", metavar="ANY", help="print the config, and write nothing")
    add_examples(parser, "--dirname inference_model", usage="--dirname DIR [options]")
    return parser
