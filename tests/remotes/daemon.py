"""A real server program on loopback, for as long as a `with` block lasts."""

import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Daemon:
    def __init__(self, command: Sequence, port: int, home: Path) -> None:
        home.mkdir(parents=True, exist_ok=True)
        self.command, self.port, self.home = list(map(str, command)), port, home
        self.url = f"http://127.0.0.1:{port}"
        self.log = home / "output.log"

    def __enter__(self) -> Self:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, cwd=self.home, stdout=log, stderr=log)
        deadline = time.monotonic() + 90
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.02)
        self.__exit__()
        raise RuntimeError(f"{self.command[0]} did not start:\n{self.log.read_text()}")

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
