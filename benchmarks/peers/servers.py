"""The servers under test, behind one interface. Each runs on loopback, from a scratch folder."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.peers.models import Repository, TritonSettings
from benchmarks.report import say
from tests.compat.triton import peer as triton
from tests.support.server import AnyServer
from tests.support.triton import TritonServer

_TUNING_SECONDS = 40.0
_RESTING_SECONDS = 15.0


@dataclass
class Contender:
    pid: int
    port: int
    grpc_port: int
    own: AnyServer | None = None  # if it is hotserve

    def processes(self) -> list[psutil.Process]:
        root = psutil.Process(self.pid)
        return [root, *root.children(recursive=True)]

    def cpu_seconds(self) -> float:
        return self._total(lambda process: sum(process.cpu_times()[:4]))  # with children that have exited

    def megabytes(self) -> float:
        """PSS, which divides a shared page among the processes that map it."""
        return self._total(lambda process: process.memory_full_info().pss) / 1e6

    def settle(self, send: Callable[[], object]) -> None:
        """Sends requests until hotserve has chosen how to run every model, and nothing loads."""
        deadline = time.monotonic() + _TUNING_SECONDS
        while self.own and not all(
            worker["state"] == "live" and worker["settled"] for worker in self.workers()
        ):
            if time.monotonic() > deadline:
                say(f"hotserve has NOT finished tuning after {_TUNING_SECONDS:g} s")
                return
            send()
            time.sleep(0.2)

    def rest(self) -> None:
        """Waits until whatever still starts in the background has stopped using the cores."""
        deadline, used = time.monotonic() + _RESTING_SECONDS, -1.0
        while used + 0.015 < (used := self.cpu_seconds()) and time.monotonic() < deadline:
            time.sleep(0.1)

    def workers(self) -> list[dict]:
        models = self.own.status()["models"] if self.own else []
        return [worker for model in models for worker in model["workers"] if worker["state"] != "reserve"]

    def _total(self, of: Callable[[psutil.Process], float]) -> float:
        total = 0.0
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                total += of(process)
        return total


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="hotserve-benchmark-") as folder:
        yield Path(folder)


@contextlib.contextmanager
def running(server: AnyServer, grpc_port: int, started: str | None) -> Iterator[Contender]:
    try:
        if started:
            server.expect(started)
        yield Contender(server.process.pid, server.port, grpc_port, server)
    finally:
        server.kill()


class TritonPair:
    """A repository, for hotserve and for the real Triton."""

    peer_name = "Triton"
    warm_up = 0.0

    def __init__(self, repository: Repository, candidates: Sequence[TritonSettings]) -> None:
        self.repository, self.candidates = repository, candidates

    @contextlib.contextmanager
    def ours(self, flags: Sequence[str]) -> Iterator[Contender]:
        with scratch() as home:
            self.repository(home / "models", None)
            server = TritonServer(home / "models", home, *flags)
            with running(server, server.grpc_port, "Started HTTPService") as contender:
                yield contender

    @contextlib.contextmanager
    def peer(self) -> Iterator[Callable[[TritonSettings], Contender]]:
        """Yields a function that gives the peer with these settings, in place of the one before."""
        triton.install()
        with contextlib.ExitStack() as stack:
            current: dict[TritonSettings, Contender] = {}

            def use(settings: TritonSettings) -> Contender:
                if settings not in current:
                    current.clear()
                    stack.close()
                    home = stack.enter_context(scratch())
                    self.repository(home / "models", settings)
                    server = stack.enter_context(triton.RealTriton(home / "models", home / "log"))
                    current[settings] = Contender(server.process.pid, server.port, server.grpc_port)
                return current[settings]

            yield use
