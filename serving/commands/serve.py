"""`serve`, with its `stop`, `kill` and `check`."""

import subprocess
import sys
from collections.abc import Sequence
from typing import get_args

from serving.commands.help_text import add_examples
from serving.commands.running import end_servers
from serving.core.options import EngineName
from serving.dialects.table import command_line_of
from serving.machine import server_home
from serving.supervisor.admin import find_servers


def main(argv: Sequence[str] | None = None, program: str = "python -m serving.serve") -> int:
    command_line = command_line_of("paddle")
    parser = command_line.build_parser(program)
    add_examples(
        parser,
        "--model my_model --port 9393",
        "--model my_model --gpu_ids 0,1",
        "stop    # finishes the accepted requests; `kill` does not",
        "check   # says which engines are installed",
        usage="--model DIR [options]\n       %(prog)s {stop,kill} [--port PORT]\n       %(prog)s check",
    )
    flags = parser.parse_args(argv)
    if flags.command == "check":
        return _check_engines()
    if flags.command != "start":
        return _end_servers(flags.command, flags.port)
    try:
        config = command_line.server_config(flags)
    except ValueError as error:
        parser.error(str(error))
    from serving.supervisor.supervisor import serve  # only now, so that `stop` and `--help` are quick

    return serve(config)


def _end_servers(command: str, port: int | None) -> int:
    servers = find_servers(port=port) if port else find_servers(home=server_home())
    if not servers:
        print(
            f"no server is running on port {port}" if port else f"no server was started from {server_home()}"
        )
    return end_servers(servers, command)


def _check_engines() -> int:
    """Each in a process of its own, since a broken install can crash its importer."""
    script = "import sys; from serving.engines.catalog import open_engine; open_engine(sys.argv[1])"
    usable = 0
    for engine in get_args(EngineName):
        result = subprocess.run([sys.executable, "-c", script, engine], capture_output=True, text=True)
        last_words = result.stderr.strip().rpartition("\n")[2].partition("Fault: ")[2] or "its import fails"
        print(f"{engine}: {last_words if result.returncode else 'installed'}")
        usable += result.returncode == 0
    return 0 if usable else 1
