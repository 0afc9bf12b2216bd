"""A gateway: the transports, the dialects' endpoints and a router, under the supervisor's orders."""

import asyncio
import gc
import socket
from collections.abc import Sequence
from functools import partial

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
from serving.core.dialect import Endpoints
from serving.dialects.table import protocol_of
from serving.gateway.backend import GatewayBackend
from serving.gateway.bodies import BodyStore
from serving.gateway.busy_poll import BusyPolling
from serving.gateway.connections import Connections
from serving.gateway.framed import FramedConnection
from serving.gateway.grpc_server import GrpcServer
from serving.gateway.grpc_uploads import Uploads
from serving.gateway.health import health_endpoints
from serving.gateway.http import HttpConnection
from serving.gateway.http_routes import HttpRoutes
from serving.gateway.inner import SequenceOwners, serve_inner
from serving.gateway.observing import Observer
from serving.gateway.port import Sniffer
from serving.gateway.sampler import Sampler
from serving.router.cache import ResponseCache
from serving.router.router import Router

_MIN_STALL_SECONDS, _MAX_STALL_SECONDS = 1.0, 30.0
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
        self._bodies = BodyStore(arena, config.limits)
        self._connections = Connections(
            min(max(config.limits.request_timeout, _MIN_STALL_SECONDS), _MAX_STALL_SECONDS)
        )
        self._grpc: dict[str, GrpcServer] = {}  # by role
        self._servers: list[asyncio.Server] = []

    async def start(self) -> None:
        config, start = self._config, self._start
        await self.set_routes(start.routes)
        inner = socket.socket(fileno=start.inner_fd)
        self._inner = asyncio.create_task(serve_inner(inner, self._submit, self.backend.ask))
        uploads = Uploads(config.limits.max_pending_bytes + config.cache_bytes // config.gateways)
        for role, dialects in {listener.role: listener.dialects for listener in config.listeners}.items():
            offers = [protocol_of(dialect).endpoints(self.backend, role) for dialect in dialects]
            offers = [self._observer.endpoints(offer) for offer in offers]
            if services := {name: methods for offer in offers for name, methods in offer.grpc.items()}:
                self._grpc[role] = GrpcServer(config, role, services, uploads)
                await self._grpc[role].start()
                self._report_readiness()
            for listener, descriptor in zip(config.listeners, start.listener_fds, strict=True):
                if listener.role == role and descriptor is not None:
                    await self._listen(socket.socket(fileno=descriptor), offers, role)

    async def _listen(self, listener: socket.socket, offers: Sequence[Endpoints], role: str) -> None:
        health = Endpoints(health_endpoints(lambda: self.router.ready))
        routes = HttpRoutes([offers[0], health, *offers[1:]])
        new_http_connection = partial(HttpConnection, routes, self._bodies, self._connections)
        framed = {
            framing.prefix: partial(FramedConnection, framing, self._bodies, self._connections)
            for offer in offers
            for framing in offer.framings
        }
        grpc_address = self._grpc[role].address if role in self._grpc else None
        # Connections inherit this. It rids us of clients that vanished between requests.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        sniffer = partial(Sniffer, self._connections, new_http_connection, framed, grpc_address)
        loop = asyncio.get_running_loop()
        self._servers.append(await loop.create_server(sniffer, sock=listener, backlog=socket.SOMAXCONN))

    async def set_routes(self, routes: RouteTable) -> None:
        await self.router.set_routes(routes)
        self._sampler.restart()

    async def drain(self) -> None:
        """The supervisor bounds the time that this takes."""
        self.router.refuse_new_requests()
        self.backend.stopping.set()
        for server in self._servers:
            server.close()
        await asyncio.gather(
            *(grpc.stop(self._config.limits.request_timeout) for grpc in self._grpc.values())
        )
        while True:
            await asyncio.sleep(_DRAIN_POLL_SECONDS)
            if not (self._connections.are_busy or self.router.is_busy):
                return await self._observer.close()

    def _report_readiness(self) -> None:
        for grpc in self._grpc.values():
            grpc.report_readiness(self.router.ready)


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
