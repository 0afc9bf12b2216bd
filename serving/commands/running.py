"""How a command finds the running server that it is meant for."""

import argparse
import contextlib
import sys
from collections.abc import Mapping

from serving.supervisor.admin import find_servers, send_command

USUAL_PORT = 9393


def add_port_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port", type=int, help=f"the server's port (default: {USUAL_PORT}, or that of the only server)"
    )


def choose_server(port: int | None) -> str:
    """Its socket's name. Raises `LookupError`, with a message for the user."""
    servers = find_servers()
    if port is None and len(servers) == 1:
        return servers.popitem()[1]
    if (port or USUAL_PORT) not in servers:
        others = f"; there are servers on {', '.join(map(str, sorted(servers)))} (--port)" if servers else ""
        raise LookupError(f"no server of yours is running on port {port or USUAL_PORT}{others}")
    return servers[port or USUAL_PORT]


def end_servers(servers: Mapping[int, str], command: str) -> int:
    """Returns the exit status."""
    for found_port, name in servers.items():
        try:
            with contextlib.suppress(ConnectionError):
                send_command(name, command)
        except PermissionError:
            print(f"the server on port {found_port} belongs to another user", file=sys.stderr)
            return 1
        print(f"the server on port {found_port} has stopped")
    return 0
