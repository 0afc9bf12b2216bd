"""Closed-loop clients: each sends the same bytes again as soon as it has its reply. Nothing is retried."""

import asyncio
import multiprocessing
import signal
import time
from array import array
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from time import monotonic
from typing import NamedTuple, cast

import httptools
import uvloop

from serving.commands.bench.target import REASON_BYTES, BenchFailed, Target, refusal

_MOST_REASONS = 20
_TICK = 0.1  # also the pause before a connection is made again


class Window(NamedTuple):
    """Replies that come within it are measured. Every process has the same monotonic clock."""

    start: float
    end: float


@dataclass
class Tally:
    """One process's. Failures count from the first request to the last, warm-up included."""

    latencies: "array[float]" = field(default_factory=lambda: array("f"))
    failures: Counter[str] = field(default_factory=Counter)
    cpu_share: float = 0.0

    def fail(self, reason: str) -> None:
        is_kept = reason in self.failures or len(self.failures) < _MOST_REASONS
        self.failures[reason if is_kept else "other reasons"] += 1


class _Client(asyncio.Protocol):
    """It waits for a reply from when it is connected until it is `done`."""

    def __init__(self, message: bytes, window: Window, tally: Tally) -> None:
        self.done = asyncio.Event()
        self.sent_at = monotonic()
        self.has_failed = False
        self._message, self._tally = message, tally
        self._start, self._end = window
        self._parser = httptools.HttpResponseParser(self)
        self._first_bytes = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.sent_at = monotonic()
        self._transport.write(self._message)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.finish("the reply is not HTTP")

    def on_body(self, body: bytes) -> None:
        self._first_bytes = self._first_bytes or body[:REASON_BYTES]

    def on_message_complete(self) -> None:
        now, sent_at, status = monotonic(), self.sent_at, self._parser.get_status_code()
        if status < 200 or self.done.is_set():
            return
        if now < self._end and self._parser.should_keep_alive():
            self._transport.write(self._message)  # first, so that the server does not wait for the counting
            self.sent_at = now
        else:
            self.finish()
        if status >= 300:
            self._tally.fail(refusal(status, self._first_bytes))
        elif self._start <= now < self._end:
            self._tally.latencies.append(now - sent_at)
        self._first_bytes = b""

    def connection_lost(self, error: Exception | None) -> None:
        self.finish(f"the connection was lost: {error or 'the server closed it'}")

    def finish(self, failure: str = "") -> None:
        if not self.done.is_set():
            self.done.set()
            self._transport.abort()
            if failure:
                self.has_failed = True
                self._tally.fail(failure)


async def _run(target: Target, message: bytes, clients: int, window: Window) -> Tally:
    loop, tally, tls, timeout = asyncio.get_running_loop(), Tally(), target.tls(), target.settings.timeout

    async def connect_and_ask() -> bool:
        client = _Client(message, window, tally)
        try:
            async with asyncio.timeout(timeout):
                await loop.create_connection(lambda: client, *target.host_and_port, ssl=tls)
        except OSError as error:
            tally.fail(f"no connection: {str(error) or 'timed out'}")
            return False
        while not client.done.is_set():  # one timer for many requests, since each would cost time
            try:
                await asyncio.wait_for(client.done.wait(), client.sent_at + timeout - monotonic())
            except TimeoutError:
                if monotonic() >= client.sent_at + timeout:
                    client.finish(f"no reply within {timeout:g} s")
        return not client.has_failed

    async def keep_asking() -> None:
        while True:
            if not await connect_and_ask():
                await asyncio.sleep(min(_TICK, window.end - monotonic()))
            if monotonic() >= window.end:
                return

    asking = asyncio.gather(*(keep_asking() for _ in range(clients)))
    await asyncio.sleep(window.start - monotonic())
    began, used = monotonic(), time.process_time()
    await asyncio.sleep(window.end - monotonic())
    tally.cpu_share = (time.process_time() - used) / max(monotonic() - began, _TICK)
    await asking
    return tally


def ask_once(target: Target, message: bytes) -> Tally:
    return uvloop.run(_run(target, message, 1, Window(0, 0)))


def measure(
    target: Target, message: bytes, clients: int, processes: int, window: Window, tick: Callable[[], object]
) -> list[Tally]:
    """Calls `tick` now and then."""
    context = multiprocessing.get_context("fork")  # the token and the body reach no command line and no pipe
    with ExitStack() as cleanup:
        pipes = []
        for index in range(processes):
            ours, theirs = context.Pipe(duplex=False)
            share = len(range(index, clients, processes))
            process = context.Process(target=_generate, args=(theirs, target, message, share, window))
            with theirs:
                process.start()
            pipes.append(cleanup.enter_context(ours))
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
        while not wait(pipes, _TICK):
            tick()
        try:
            return [pipe.recv() for pipe in pipes]
        except EOFError:
            raise BenchFailed("a client process has died") from None


def _generate(pipe: Connection, target: Target, message: bytes, clients: int, window: Window) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    pipe.send(uvloop.run(_run(target, message, clients, window)))
