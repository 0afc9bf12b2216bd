"""A real server on loopback."""

import contextlib
import itertools
import json
import os
import re
import socket
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from serving.supervisor.admin import find_servers, send_command
from tests.support.program import PATIENCE, Program

# Below the kernel's own range, and apart for each pytest worker, so that nothing takes one before its server.
_FIRST_PORT = 20000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw9")[2:]) % 10)
_ports = itertools.islice(itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 1000)), os.getpid() % 1000, None)


def free_port() -> int:
    while True:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", next(_ports))) as probe:
            return probe.getsockname()[1]


def wait_until(condition: Callable[[], object]):
    """For conditions that no event announces. Returns the condition's value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class AnyServer(Program):
    """`home` holds the server's state, and is its working folder unless `cwd` is given."""

    def __init__(self, module: str, flags, home: Path, port: int, cwd: Path | None = None, env=None):
        self.port = port
        self.state = home / "state/hotserve" / str(port)
        env = {"XDG_STATE_HOME": str(home / "state"), **(env or {})}
        if module in ("serving.serve", "serving.cli") and os.environ.get("HOTSERVE_TEST_NATIVE_GRPC"):
            flags = [*flags, f"--grpc{'_' if module == 'serving.serve' else '-'}transport=native"]
        super().__init__(module, flags, cwd or home, env=env)

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        self.kill()
        print(self.log)  # pytest shows it if the test fails

    def next_live(self) -> str:
        """Waits for the next version to go live, and returns its digest."""
        return re.search(r"version (\w+)", self.expect(r"version \w+ is live"))[1]

    def status(self) -> dict:
        return json.loads(send_command(find_servers(port=self.port)[self.port], "status"))

    def model(self) -> dict:
        return self.status()["models"][0]

    def workers(self, state: str = "live") -> list[dict]:
        return [worker for worker in self.model()["workers"] if worker["state"] == state]

    def wait_until_at_rest(self) -> dict:
        """Every worker is live and has its standby, or is in reserve."""

        def at_rest():
            model = self.model()
            states = [worker["state"] for worker in model["workers"] if worker["state"] != "reserve"]
            return set(states) == {"live"} and len(model["standby_pids"]) == len(states) and model

        return wait_until(at_rest)

    def processes(self) -> list[psutil.Process]:
        supervisor = psutil.Process(self.process.pid)
        return [supervisor, *supervisor.children(recursive=True)]


class Server(AnyServer):
    """In Paddle Serving's dialect."""

    def __init__(self, model, home: Path, *flags, port: int | None = None, **options):
        port = port or free_port()
        models = model if isinstance(model, list) else [model]
        flags = ["--model", *models, "--host", "127.0.0.1", "--port", port, *flags]
        super().__init__("serving.serve", flags, home, port, **options)
