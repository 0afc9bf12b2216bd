"""`rollback` and `promote`."""

import argparse
import sys
from collections.abc import Sequence

import msgspec

from serving.commands.help_text import add_examples
from serving.commands.running import add_port_flag, choose_server
from serving.supervisor.admin import Choice, Outcome, send_command

_DESCRIPTIONS = {
    "rollback": "Returns to an earlier version, and stays there until different content arrives.",
    "promote": "Lets the newest release change the signature or the answers, or ends its time as a canary.",
}


def main(argv: Sequence[str], program: str) -> int:
    command = program.split()[-1]
    parser = argparse.ArgumentParser(program, description=_DESCRIPTIONS[command])
    if command == "rollback":
        parser.add_argument(
            "version", nargs="?", help="a label or a digest from `hotserve status` (default: the one before)"
        )
    add_port_flag(parser)
    parser.add_argument("--name", help="the model, if the server has several")
    add_examples(parser, "", "--port 8000 --name resnet")
    flags = parser.parse_args(argv)
    try:
        argument = msgspec.json.encode(Choice(flags.name, getattr(flags, "version", None))).decode()
        answer = send_command(choose_server(flags.port), f"{command} {argument}")
        outcome = msgspec.json.decode(answer, type=Outcome)
    except (LookupError, PermissionError, UnicodeError) as error:
        outcome = Outcome(False, str(error))
    except (OSError, msgspec.DecodeError):
        outcome = Outcome(False, "the server ended before it answered")
    if outcome.succeeded:
        print(outcome.text)
    else:
        print(f"{program}: {outcome.text}", file=sys.stderr)
    return 0 if outcome.succeeded else 1
