"""Keeps the gateways running, and their routes current."""

import asyncio
import contextlib
import logging
import secrets
import socket
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from serving.channel import control
from serving.channel.control import (
    Ack,
    Doubt,
    FromGateway,
    Order,
    Ping,
    Question,
    RouteTable,
    Sample,
    TallyKey,
)
from serving.channel.data import error_to_wire
from serving.channel.frames import Channel
from serving.channel.sockets import listen_at
from serving.core.config import ServerConfig
from serving.core.counters import Counters
from serving.core.errors import ServingError, StartupError, unforeseen
from serving.supervisor.backoff import Backoff
from serving.supervisor.children import describe_exit, spawn
from serving.supervisor.ports import open_listeners
from serving.supervisor.spare_secrets import SpareSecrets

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 30.0
_PING_SECONDS = 1.0


class GatewayOwner(Protocol):
    def hear(self, news: Sample | Doubt) -> None: ...

    def count(self, key: TallyKey, counters: Counters) -> None: ...

    async def answer(self, question: bytes | None) -> bytes: ...


class _Gateway:
    def __init__(self, descriptors: Sequence[int], owner: GatewayOwner) -> None:
        self._socket, theirs = socket.socketpair()
        self.process = spawn("serving.gateway", theirs, descriptors)
        self.pending: list[tuple[TallyKey, int]] = []
        self.channel: Channel[FromGateway] = Channel(FromGateway, self._hear)
        self.drained: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._owner = owner
        self._unanswered: deque[asyncio.Future[None]] = deque()
        self._questions: set[asyncio.Task[None]] = set()

    async def attach(self) -> None:
        await self.channel.attach(self._socket)

    def ask(self, order: Order) -> "asyncio.Task[bool]":
        """Sends now. True once the order has taken effect; false if the gateway is gone instead."""
        answered = asyncio.get_running_loop().create_future()
        self._unanswered.append(answered)
        self.channel.send(order)
        return asyncio.create_task(self._await(answered))

    async def wait_for(self, event: asyncio.Future[None], seconds: float) -> bool:
        """False if neither it nor the gateway's end came in time."""
        outcomes = [event, self.channel.closed]
        return bool((await asyncio.wait(outcomes, timeout=seconds, return_when=asyncio.FIRST_COMPLETED))[0])

    async def _await(self, answered: asyncio.Future[None]) -> bool:
        if not await self.wait_for(answered, _ANSWER_SECONDS):
            log.error("gateway %d has not answered for %g s; killing it", self.process.pid, _ANSWER_SECONDS)
            self.process.kill()
        return answered.done()

    def _hear(self, message: FromGateway) -> None:
        if isinstance(message, Ack):
            self.pending = message.pending
            for key, counters in message.counted:
                self._owner.count(key, counters)
            self._unanswered.popleft().set_result(None)
        elif isinstance(message, Question):
            task = asyncio.create_task(self._answer(message))
            self._questions.add(task)
            task.add_done_callback(self._questions.discard)
        elif isinstance(message, control.Drained):
            self.drained.set_result(None)
        else:
            self._owner.hear(message)

    async def _answer(self, question: Question) -> None:
        answer = control.Answer(question.id, b"")
        try:
            answer.body = await self._owner.answer(question.body)
        except ServingError as error:
            answer.error = error_to_wire(error)
        except Exception:
            log.exception("could not answer a management call")
            answer.error = error_to_wire(unforeseen())
        self.channel.send(answer)


class Gateways:
    """Each has its own listening socket, which stays open here: while a gateway is being replaced, new
    connections wait in its backlog instead of being refused."""

    def __init__(self, config: ServerConfig, shared_memory_fd: int) -> None:
        self.inner_addresses = [f"hotserve-inner/{secrets.token_hex(16)}" for _ in range(config.gateways)]
        self.restarts = 0
        self._secrets = SpareSecrets(config)
        self._inner = [listen_at(address) for address in self.inner_addresses]
        on_grpcio = config.grpc_transport == "grpcio"
        self._listeners = [
            open_listeners(listener, config.gateways, on_grpcio) for listener in config.listeners
        ]
        self._shared_memory_fd = shared_memory_fd
        self._routes: RouteTable = {}
        self._notice = b""
        self._running: dict[int, _Gateway] = {}
        self._first_starts: list[asyncio.Event] = []  # by region, once `run` has begun
        self._stopping = False

    @property
    def pending(self) -> list[tuple[TallyKey, int]]:
        return [entry for gateway in self._running.values() for entry in gateway.pending]

    @property
    def pids(self) -> list[int]:
        return [gateway.process.pid for gateway in self._running.values()]

    async def run(self, owner: GatewayOwner) -> None:
        self._first_starts = [asyncio.Event() for _ in self._inner]
        await asyncio.gather(*(self._keep_running(region, owner) for region in range(len(self._inner))))

    async def _keep_running(self, region: int, owner: GatewayOwner) -> None:
        listener_fds = [own.fileno() if (own := sockets[region]) else None for sockets in self._listeners]
        inner_fd, memory_fd = self._inner[region].fileno(), self._shared_memory_fd
        has_started, backoff = False, Backoff(longest=10.0)
        while not self._stopping:
            try:
                gateway = _Gateway([*filter(None, listener_fds), inner_fd, memory_fd], owner)
            except OSError as error:
                if not has_started:
                    raise
                log.error("no gateway could be started: %s", error)
                await asyncio.sleep(backoff.postpone())
                continue
            await gateway.attach()
            self._running[region] = gateway
            start = control.StartGateway(
                self._secrets.gateways_config(),
                region,
                listener_fds,
                inner_fd,
                self.inner_addresses,
                memory_fd,
                self._routes,
                self._notice,
            )
            started = alive = await gateway.ask(start)
            has_started |= started
            if started:
                self._first_starts[region].set()
            while alive:
                await asyncio.wait([gateway.channel.closed], timeout=_PING_SECONDS)
                alive = await gateway.ask(Ping())
            with contextlib.suppress(TimeoutError):  # let it exit by itself, with its own status
                await asyncio.wait_for(gateway.process.wait(), _PING_SECONDS)
            gateway.process.kill()
            outcome = describe_exit(await gateway.process.wait())
            del self._running[region]
            if self._stopping:
                return
            if not has_started:
                raise StartupError(f"a gateway {outcome} as it started")
            self.restarts += 1
            log.error("gateway %d %s; starting another", gateway.process.pid, outcome)
            if started:
                backoff.reset()
            else:
                await asyncio.sleep(backoff.postpone())

    async def set_routes(self, routes: RouteTable) -> None:
        """Returns once no gateway sends anything new to a worker that these routes leave out."""
        if routes != self._routes:
            self._routes = routes
            await self._ask_all(control.SetRoutes(routes))

    async def announce(self, notice: bytes) -> None:
        self._notice = notice
        await self._ask_all(control.Announce(notice))
        for first_start in self._first_starts:
            await first_start.wait()

    async def collect_counters(self) -> None:
        await self._ask_all(Ping())

    async def drain(self, deadline: float) -> None:
        self._stopping = True
        for listener in filter(None, (own for sockets in self._listeners for own in sockets)):
            listener.close()
        gateways = list(self._running.values())
        await self._ask_all(control.Drain())
        await asyncio.gather(*(gateway.wait_for(gateway.drained, deadline) for gateway in gateways))
        for gateway in gateways:
            gateway.process.kill()
            await gateway.process.wait()

    async def _ask_all(self, order: Order) -> None:
        await asyncio.gather(*[gateway.ask(order) for gateway in self._running.values()])
