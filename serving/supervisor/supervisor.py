"""Starts a server's parts, and stops them in order."""

import asyncio
import contextlib
import logging
import os
import resource
import shutil
import signal
from functools import partial
from pathlib import Path
from typing import NoReturn

import msgspec
from filelock import FileLock, Timeout

from serving.channel.arena import REGION_BYTES, create_shared_memory
from serving.channel.process import adopt_orphans, start_logging
from serving.core.config import ServerConfig
from serving.core.errors import StartupError
from serving.dialects.table import management_of
from serving.supervisor import orders
from serving.supervisor.admin import Command, serve_commands
from serving.supervisor.fleet import ServerFleet
from serving.supervisor.gateways import Gateways
from serving.supervisor.reporting import QUESTIONS, Reporter, with_metrics_listener
from serving.supervisor.standbys import Forkers

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, config: ServerConfig, tasks: asyncio.TaskGroup) -> None:
        self._config = config
        self._tasks = tasks
        self._stop = asyncio.Event()
        shared_memory_fd = create_shared_memory(config.gateways * REGION_BYTES)
        self._gateways = Gateways(config, shared_memory_fd)
        self._fleet = ServerFleet(
            config, self._gateways, Forkers(shared_memory_fd, config.busy_poll_seconds), tasks
        )
        self._manager = management_of(config.dialect).manager(config, self._fleet)
        self._reporter = Reporter(config, self._fleet, self._gateways, self._stop)
        self.hear, self.count = self._fleet.hear, self._fleet.count

    async def run(self) -> None:
        config, loop = self._config, asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self._stop.set)
        commands: dict[str, Command] = {
            "status": self._status_json,
            "stop": self._stop_and_wait,
            "kill": self._kill,
            "rollback": partial(orders.carry_out, orders.roll_back, self._fleet),
            "promote": partial(orders.carry_out, orders.promote, self._fleet),
        }
        self._admin = await serve_commands(config.port, config.home, commands)
        ports = ", ".join(f"port {each.port} of {each.host}" for each in config.listeners)
        log.info("listening on %s, with %d gateway(s)", ports, config.gateways)
        reconciling = self._tasks.create_task(self._fleet.run())
        serving = self._tasks.create_task(self._serve())
        await self._stop.wait()
        log.info("stopping: finishing the accepted requests")
        await self._shut_down(serving, reconciling)

    async def rehearse(self, report: Path) -> None:
        """Writes the status once every model serves or has failed. No command can find this server."""
        reconciling = self._tasks.create_task(self._fleet.run())
        await self._manager.start()
        serving = self._tasks.create_task(self._gateways.run(self))
        for name in list(self._fleet.models):
            await self._fleet.settled(name)
        report.write_bytes(await self._status_json(b""))
        await self._shut_down(serving, reconciling)

    async def _shut_down(self, *tasks: asyncio.Task[None]) -> None:
        await self._gateways.drain(self._config.stop_delay + self._config.drain_seconds)
        for task in tasks:
            task.cancel()
        await self._fleet.close()

    async def answer(self, question: bytes | None) -> bytes:
        if question is None:
            return msgspec.msgpack.encode(await self._fleet.overview())
        if question in QUESTIONS:
            return await self._reporter.answer(question)
        return await self._manager.answer(question)

    async def _serve(self) -> None:
        await self._manager.start()
        await self._fleet.until(lambda: True)  # so that the gateways begin with its routes
        await asyncio.gather(self._gateways.run(self), self._manager.run(), self._reporter.run())

    async def _status_json(self, _: bytes) -> bytes:
        return msgspec.json.encode(await self._reporter.status())

    async def _stop_and_wait(self, _: bytes) -> bytes:
        """Never answers: the caller's connection closes when this process has ended."""
        self._stop.set()
        return await asyncio.Future[bytes]()

    async def _kill(self, _: bytes) -> bytes:
        os._exit(128 + signal.SIGKILL)


async def _supervise(config: ServerConfig, report: Path | None) -> NoReturn:
    status = 0
    try:
        state = Path(config.state_folder)
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(state / "lock", timeout=0):
            shutil.rmtree(state / "scratch", ignore_errors=True)
            async with asyncio.TaskGroup() as tasks:
                supervisor = Supervisor(with_metrics_listener(config), tasks)
                await (supervisor.rehearse(report) if report else supervisor.run())
    except* Timeout:
        log.error("another server is using port %d (it holds %s)", config.port, config.state_folder)
        status = 1
    except* (StartupError, OSError) as group:
        log.error("%s", _first(group))
        status = 1
    # At once, so that `stop` returns only when the ports are free, and no copy in progress is waited for.
    logging.shutdown()
    os._exit(status)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def serve(config: ServerConfig, report: Path | None = None) -> NoReturn:
    """With a `report` to write, it only rehearses."""
    start_logging("supervisor", config.observation.log_format)
    adopt_orphans()
    with contextlib.suppress(OSError, ValueError):  # every connection takes a descriptor
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    asyncio.run(_supervise(config, report))
