"""The servers under test, behind one interface. Each runs on loopback, from a scratch folder."""

import contextlib
import functools
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
    launched: float  # as time.monotonic() counts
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
        while not self.is_settled():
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

    def is_settled(self) -> bool:
        models = self.own.status()["models"] if self.own else []
        workers = [worker for model in models for worker in model["workers"] if worker["state"] != "reserve"]
        return all(worker["state"] == "live" and worker["settled"] for worker in workers)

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
def hotserve(launch: Callable[[], AnyServer], started: str | None = None) -> Iterator[Contender]:
    """`started` is the line of its log to wait for."""
    launched, server = time.monotonic(), launch()
    try:
        if started:
            server.expect(started)
        yield Contender(server.process.pid, server.port, getattr(server, "grpc_port", 0), launched, server)
    finally:
        server.kill()


class Pair(ABC):
    """The same work, for hotserve and for a peer."""

    peer_name = ""
    candidates: Sequence[Any] = ()  # the peer's settings; none if no peer can serve the case
    warm_up = 0.0  # in measurements' worth, before the peer is first timed

    @abstractmethod
    def ours(self, flags: Sequence[str]) -> contextlib.AbstractContextManager[Contender]: ...

    def start_peer(self, settings: Any) -> contextlib.AbstractContextManager[Contender]:
        raise NotImplementedError

    @contextlib.contextmanager
    def peer(self) -> Iterator[Callable[[Any], Contender]]:
        """Yields a function that gives the peer with these settings, in place of the one before."""
        with contextlib.ExitStack() as stack:

            @functools.lru_cache(maxsize=1)
            def use(settings: Any) -> Contender:
                stack.close()
                return stack.enter_context(self.start_peer(settings))

            yield use


class TritonPair(Pair):
    peer_name = "Triton"

    def __init__(self, repository: Repository, candidates: Sequence[Any]) -> None:
        self.repository, self.candidates = repository, candidates

    @contextlib.contextmanager
    def ours(self, flags: Sequence[str]) -> Iterator[Contender]:
        with scratch() as home:
            self.repository(home / "models", None)
            with hotserve(
                lambda: TritonServer(home / "models", home, *flags), "Started HTTPService"
            ) as server:
                yield server

    @contextlib.contextmanager
    def start_peer(self, settings: TritonSettings) -> Iterator[Contender]:
        _install_triton()
        with scratch() as home:
            self.repository(home / "models", settings)
            launched = time.monotonic()
            with triton.RealTriton(home / "models", home / "log") as server:
                yield Contender(server.process.pid, server.port, server.grpc_port, launched)


@functools.cache
def _install_triton() -> None:
    """With bytecode, as hotserve's packages have, or its models would start slower than they need."""
    triton.install()
    python = triton.ROOT / "python"
    subprocess.run([python / "bin/python", "-I", "-m", "compileall", "-qq", *python.glob("lib/python3.??")])
