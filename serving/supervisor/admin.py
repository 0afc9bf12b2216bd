"""How commands reach a running server: a Unix socket that only its user and root may use.

The socket's name holds the server's port and home, so that finding servers needs no file that could
outlive them, and no pid that could have been reused.
"""

import asyncio
import hashlib
import os
import re
import socket
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from msgspec import Struct

from serving.channel.sockets import connect_to, is_trusted, listen_at

Command = Callable[[bytes], Awaitable[bytes]]

_MAX_COMMAND_BYTES = 4096


class Choice(Struct):
    """The argument of `rollback` and `promote`."""

    model: str | None
    version: str | None = None


class Outcome(Struct):
    succeeded: bool
    text: str


def _home_key(home: str) -> str:
    return hashlib.sha256(os.fsencode(home)).hexdigest()[:16]


async def serve_commands(port: int, home: str, commands: Mapping[str, Command]) -> asyncio.AbstractServer:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            if is_trusted(writer.get_extra_info("socket")):
                name, _, argument = (await reader.readline()).strip().partition(b" ")
                command = commands.get(name.decode())
                writer.write(await command(argument) if command else b"")
                await writer.drain()
        except (OSError, ValueError):
            pass  # the caller left, or is not one of our commands
        finally:
            writer.close()

    listener = listen_at(f"hotserve/{port}/{_home_key(home)}")
    return await asyncio.start_unix_server(answer, sock=listener, limit=_MAX_COMMAND_BYTES)


def find_servers(port: int | None = None, home: str | None = None) -> dict[int, str]:
    """The socket names of the running servers that match, by port."""
    pattern = rf"@(hotserve/({port or '[0-9]+'})/{_home_key(home) if home else '[0-9a-f]+'})$"
    listing = Path("/proc/net/unix").read_text(errors="replace")
    return {int(found): name for name, found in re.findall(pattern, listing, re.MULTILINE)}


def send_command(name: str, command: str) -> bytes:
    with connect_to(name) as connected:
        connected.sendall(f"{command}\n".encode())
        return b"".join(iter(lambda: connected.recv(1 << 16, socket.MSG_WAITALL), b""))
