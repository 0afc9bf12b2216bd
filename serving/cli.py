"""The `hotserve` command."""

import argparse
import importlib

_COMMANDS = {
    "serve": "serving.commands.serve",
    "convert": "serving.commands.convert",
    "monitor": "monitor.cli",
    "predict": "serving.commands.predict",
    "publish": "serving.commands.publish",
    "promote": "serving.commands.releases",
    "rollback": "serving.commands.releases",
    "status": "serving.commands.status",
    "torchserve": "serving.commands.torchserve",
    "triton": "serving.commands.triton",
}


def main() -> int:
    parser = argparse.ArgumentParser("hotserve", description="Serves models, and replaces them under load.")
    parser.add_argument("command", choices=_COMMANDS, help="each has its own --help")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    command = importlib.import_module(_COMMANDS[flags.command])
    return int(command.main(flags.arguments, f"hotserve {flags.command}"))


if __name__ == "__main__":
    raise SystemExit(main())
