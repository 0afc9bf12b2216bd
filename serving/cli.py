"""The `hotserve` command."""

import argparse
import difflib
import importlib
import sys

# By group: each command's module, and what it does.
_GROUPS = {
    "try it": {
        "demo": ("serving.commands.demo", "replace a model under load, and count the failed requests"),
    },
    "serve": {
        "serve": ("serving.commands.serve", "serve a Paddle, ONNX or torch folder, as Paddle Serving does"),
        "triton": ("serving.commands.triton", "serve a Triton model repository"),
        "torchserve": ("serving.commands.torchserve", "serve TorchServe's .mar archives"),
        "ray": ("serving.commands.ray", "run replicas of a server on a Ray cluster"),
    },
    "release": {
        "publish": ("serving.commands.publish", "check a model, and upload it to a remote store"),
        "monitor": ("monitor.cli", "follow a remote store, and install each release"),
        "status": ("serving.commands.status", "show what a running server serves, and why"),
        "promote": ("serving.commands.releases", "accept a release that is held back, or is a canary"),
        "rollback": ("serving.commands.releases", "return to an earlier version"),
    },
    "work with a model": {
        "inspect": ("serving.commands.inspect", "show its inputs and outputs, and a curl call"),
        "predict": ("serving.commands.predict", "send it files, and print the outputs"),
        "bench": ("serving.commands.bench", "measure its throughput and latency on a running server"),
        "convert": ("serving.commands.convert", "make Paddle Serving's folders from a saved Paddle model"),
    },
}
_MODULES = {name: module for group in _GROUPS.values() for name, (module, _) in group.items()}
_EXAMPLE = """\
to begin:
  hotserve demo
  hotserve inspect my_model
  hotserve serve --model my_model --port 9393

`hotserve COMMAND --help` has each command's flags."""


def main() -> int:
    parser = _parser()
    # Only the first word, so that the rest reaches the command as it was typed.
    flags = parser.parse_args(sys.argv[1:2])
    if flags.version:
        from importlib import metadata  # only now, since it is slow to import

        print(f"hotserve {metadata.version('hotserve')}")
        return 0
    if flags.command is None:
        parser.print_help(sys.stderr)
        return 2
    if flags.command not in _MODULES:
        near = difflib.get_close_matches(flags.command, _MODULES, 1)
        hint = f"did you mean {near[0]}?" if near else "`hotserve --help` lists them"
        parser.error(f"there is no command {flags.command!r}; {hint}")
    command = importlib.import_module(_MODULES[flags.command])
    return int(command.main(sys.argv[2:], f"hotserve {flags.command}"))


def _parser() -> argparse.ArgumentParser:
    groups = (
        f"{title}:" + "".join(f"\n  {name:<12}{summary}" for name, (_, summary) in group.items())
        for title, group in _GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        "hotserve",
        usage="%(prog)s COMMAND [options]",
        description="\n\n".join(
            ["Serves models, and replaces them under load without a lost request.", *groups]
        ),
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", nargs="?", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    return parser


if __name__ == "__main__":
    raise SystemExit(main())
