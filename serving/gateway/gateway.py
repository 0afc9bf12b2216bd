"""A gateway: the transports, the dialects' endpoints and a router, under the supervisor's orders."""

import asyncio
import gc
import socket

from serving.channel.arena import Arena, map_shared_memory
from serving.channel.control import (
    Announce,
    Answer,
    Drain,
    Drained,
    Order,
    RouteTable,
    SetRoutes,
    StartGateway,
    ToGateway,
)
from serving.channel.frames import Channel
from serving.dialects.table import protocol_of
from serving.gateway.backend import GatewayBackend
from serving.gateway.bodies import BodyStore
from serving.gateway.busy_poll import BusyPolling
from serving.gateway.health import health_endpoints
from serving.gateway.inner import SequenceOwners, serve_inner
from serving.gateway.observing import Observer
from serving.gateway.ports import Ports
from serving.gateway.sampler import Sampler
from serving.router.cache import ResponseCache
from serving.router.router import Router

_DRAIN_POLL_SECONDS = 0.02


class Gateway:
    def __init__(self, start: StartGateway, supervisor: Channel[ToGateway]) -> None:
        config = self._config = start.config
        arena = Arena(map_shared_memory(start.shared_memory_fd), start.region)
        cache = ResponseCache(config.cache_bytes // config.gateways) if config.cache_bytes else None
        self._start = start
        self._sampler = Sampler(supervisor.send)
        router = self.router = Router(
            arena, config.limits, cache, self._sampler.offer, supervisor.send, self._report_readiness
        )
        entry = SequenceOwners(router, start.inner_addresses, start.region) if config.gateways > 1 else router
        self._submit = entry.submit
        predictor = BusyPolling(entry, config.busy_poll_seconds) if config.busy_poll_seconds else entry
        self._observer = Observer(config)
        self.backend = GatewayBackend(config, router, self._observer.predictor(predictor), supervisor.send)
        self.backend.notice = start.notice
        health = health_endpoints(lambda: self.backend.ready)
        self._ports = Ports(config, start.region, BodyStore(arena, config.limits), health)

    async def start(self) -> None:
        config, start = self._config, self._start
        await self.set_routes(start.routes)
        inner = socket.socket(fileno=start.inner_fd)
        self._inner = asyncio.create_task(serve_inner(inner, self._submit, self.backend.ask))
        listeners = list(zip(config.listeners, start.listener_fds, strict=True))
        for role, dialects in {listener.role: listener.dialects for listener in config.listeners}.items():
            offers = [protocol_of(dialect).endpoints(self.backend, role) for dialect in dialects]
            await self._ports.open(
                [each for each in listeners if each[0].role == role],
                self._observer.offers(offers, role, self.backend),
                self._observer,
            )
            self._report_readiness()

    async def set_routes(self, routes: RouteTable) -> None:
        await self.router.set_routes(routes)
        self._sampler.restart()

    async def drain(self) -> None:
        """The supervisor bounds the time that this takes."""
        self.backend.is_leaving = True
        self._report_readiness()
        self._ports.close_after_each_reply()
        await asyncio.sleep(self._config.stop_delay)
        self.router.refuse_new_requests()
        self.backend.stopping.set()
        await self._ports.close()
        while True:
            await asyncio.sleep(_DRAIN_POLL_SECONDS)
            if not (self._ports.connections.are_busy or self.router.is_busy):
                return await self._observer.close()

    def _report_readiness(self) -> None:
        self._ports.report_readiness(self.backend.ready)


async def run_gateway(control: socket.socket) -> None:
    orders: asyncio.Queue[Order] = asyncio.Queue()

    def hear(message: ToGateway) -> None:
        if isinstance(message, Answer):
            gateway.backend.hear(message)
        else:
            orders.put_nowait(message)

    supervisor: Channel[ToGateway] = Channel(ToGateway, hear)
    await supervisor.attach(control)
    start = await orders.get()
    assert isinstance(start, StartGateway)
    gateway = Gateway(start, supervisor)
    await gateway.start()
    gc.freeze()  # a full collection would otherwise walk every imported module, with requests waiting
    draining: asyncio.Task[None] | None = None
    while True:
        supervisor.send(gateway.router.collect())
        order = await orders.get()
        if isinstance(order, SetRoutes):
            await gateway.set_routes(order.routes)
        elif isinstance(order, Announce):
            gateway.backend.notice = order.notice
        elif isinstance(order, Drain) and draining is None:
            # Routes keep coming meanwhile, since an accepted request may be waiting for a worker.
            draining = asyncio.create_task(gateway.drain())
            draining.add_done_callback(lambda _: supervisor.send(Drained()))
