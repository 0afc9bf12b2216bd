"""`torchserve`, with its `--start` and `--stop`."""

import os
import sys
from collections.abc import Sequence
from importlib import metadata

from serving.commands.help_text import add_examples
from serving.commands.running import end_servers
from serving.core.config import ServerConfig
from serving.dialects.table import command_line_of
from serving.machine import READY_VARIABLE
from serving.supervisor.admin import find_servers


def main(argv: Sequence[str], program: str) -> int:
    command_line = command_line_of("torchserve")
    parser = command_line.build_parser(program)
    add_examples(
        parser,
        "--start --ncs --model-store store --models all",
        "--stop",
        usage="--start --model-store DIR [options]\n       %(prog)s --stop [--port PORT]",
    )
    flags = parser.parse_args(argv)
    if flags.version:
        print(f"hotserve {metadata.version('hotserve')}, with the APIs of TorchServe 0.12.0")
        return 0
    try:
        if flags.stop:
            return _stop(*flags.locate(flags))
        config = command_line.server_config(flags)
    except ValueError as error:
        parser.error(str(error))
    if not flags.foreground and (status := _detach(config)) is not None:
        return status
    from serving.supervisor.supervisor import serve  # only now, so that `--stop` and `--help` are quick

    return serve(config)


def _stop(port: int | None, home: str) -> int:
    servers = find_servers(port=port) if port else find_servers(home=home)
    if len(servers) > 1:
        print(f"there are servers on {', '.join(map(str, servers))}; name one with --port", file=sys.stderr)
        return 1
    if not servers:
        print("TorchServe is not currently running.")
    return end_servers(servers, "stop")


def _detach(config: ServerConfig) -> int | None:
    """Returns None in the server, and the exit status in the command, once the server serves or has failed.
    The server keeps writing to the command's output."""
    reader, writer = os.pipe()
    if os.fork() == 0:
        os.close(reader)
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.environ[READY_VARIABLE] = str(writer)
        return None
    os.close(writer)
    if os.read(reader, 1):
        print(f"the server is running on port {config.port}; `hotserve torchserve --stop` ends it")
        return 0
    os.wait()
    print("the server has not started", file=sys.stderr)
    return 1
