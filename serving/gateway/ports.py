"""A gateway's ports: what each one speaks, behind which checks."""

import asyncio
import socket
from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

from serving.core.access import OwnCheck
from serving.core.config import Listener, ServerConfig
from serving.core.dialect import Endpoints
from serving.core.renewal import renewed_identity
from serving.core.tls import Tls
from serving.gateway.bodies import BodyStore
from serving.gateway.connections import Connections
from serving.gateway.framed import FramedConnection
from serving.gateway.framed_guard import GuardedConnection
from serving.gateway.gate import Gate
from serving.gateway.grpc_server import GrpcServer
from serving.gateway.grpc_uploads import Uploads
from serving.gateway.http import HttpConnection
from serving.gateway.http_guard import HttpGuard, only_probes
from serving.gateway.http_routes import HttpRoutes
from serving.gateway.observing import Observer
from serving.gateway.port import HTTP2_PREFACE, NewProtocol, Sniffer
from serving.gateway.tls import TLS_PREFIX, TlsConnection

if TYPE_CHECKING:
    from serving.gateway.native_grpc.server import NativeGrpcServer

_Listeners = Sequence[tuple[Listener, int | None]]  # each with its socket, unless grpcio is to open it


class Ports:
    def __init__(self, config: ServerConfig, region: int, bodies: BodyStore, health: Endpoints) -> None:
        self.connections = Connections(config.limits)
        self._config = config
        self._region = region
        self._bodies = bodies
        self._health = health
        self._gate = Gate(config.security)
        self._identity = cache(partial(renewed_identity, last_good=config.security.last_good))
        self._uploads = Uploads(config.limits, config.cache_bytes // config.gateways)
        self._grpc: list[GrpcServer | NativeGrpcServer] = []
        self._servers: list[asyncio.Server] = []
        self._http_routes: list[HttpRoutes] = []

    async def open(self, listeners: _Listeners, offers: list[Endpoints], observer: Observer) -> None:
        """The listeners of one role."""
        every, guard = [offers[0], self._health, *offers[1:]], None
        # The metrics' port stays open beside locked ones, so it must never take an upload.
        if self._gate.has_tokens or offers[0].own_check or listeners[0][0].role == "metrics":
            guard = HttpGuard(self._gate, every)
        first, health, *others = guard.offers if guard else every
        observed = [observer.endpoints(offer) for offer in (first, *others)]
        relay, native = None, {}
        if any(offer.grpc for offer in offers):
            if self._config.grpc_transport == "native":
                native[HTTP2_PREFACE] = self._open_native_grpc(offers, observer)
            else:
                relay = await self._open_grpcio(listeners, offers, observer)
        http = self._http([observed[0], health, *observed[1:]], guard)
        framed = self._framed(offers, observed)
        for listener, descriptor in listeners:
            if descriptor is None:
                continue
            if listener.grpc_only:  # whatever is not HTTP/2 ends there as a protocol error
                plain = partial(Sniffer, self.connections, native[HTTP2_PREFACE], native, None)
            else:
                plain = partial(Sniffer, self.connections, http, {**framed, **native}, relay)
            tls = self._config.tls_of(listener)
            await self._listen(descriptor, self._behind_tls(tls, plain, every) if tls else plain)

    def report_readiness(self, ready: bool) -> None:
        for grpc in self._grpc:
            grpc.report_readiness(ready)

    def close_after_each_reply(self) -> None:
        for routes in self._http_routes:
            routes.close_after_each_reply()

    async def close(self) -> None:
        """Returns when gRPC's calls have ended."""
        for server in self._servers:
            server.close()
        await asyncio.gather(*(grpc.stop(self._config.limits.request_timeout) for grpc in self._grpc))

    async def _listen(self, descriptor: int, sniffer: NewProtocol) -> None:
        listener = socket.socket(fileno=descriptor)
        # Connections inherit this. It rids us of clients that vanished between requests.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        loop = asyncio.get_running_loop()
        self._servers.append(await loop.create_server(sniffer, sock=listener, backlog=socket.SOMAXCONN))

    def _open_native_grpc(self, offers: Sequence[Endpoints], observer: Observer) -> NewProtocol:
        from serving.gateway.native_grpc.server import NativeGrpcServer  # it needs an extra

        grpc = NativeGrpcServer(offers, observer, self._gate, self._bodies, self.connections)
        self._grpc.append(grpc)
        return grpc.new_connection

    async def _open_grpcio(
        self, listeners: _Listeners, offers: Sequence[Endpoints], observer: Observer
    ) -> str | None:
        """Returns where the other ports are to relay gRPC."""
        grpc, relay = GrpcServer(self._config, offers, observer, self._uploads, self._gate), None
        for listener, descriptor in listeners:
            tls = self._config.tls_of(listener)
            if descriptor is None:
                grpc.listen(listener, self._identity(tls) if tls else None)
            else:
                is_private = tls is not None and tls.client_ca is not None
                relay = grpc.listen_for_relay(f"{listener.role}-{self._region}" if is_private else None)
        await grpc.start()
        self._grpc.append(grpc)
        return relay

    def _behind_tls(self, tls: Tls, plain: NewProtocol, offers: Sequence[Endpoints]) -> NewProtocol:
        identity, guard = self._identity(tls), HttpGuard(self._gate, only_probes(offers))
        handshake = {TLS_PREFIX: lambda: TlsConnection(identity.current.context, plain)}
        return partial(Sniffer, self.connections, self._http(guard.offers, guard), handshake, None)

    def _http(self, offers: Sequence[Endpoints], guard: HttpGuard | None) -> NewProtocol:
        routes = HttpRoutes(offers, guard.screen if guard else None)
        self._http_routes.append(routes)
        return partial(HttpConnection, routes, self._bodies, self.connections)

    def _framed(self, offers: Sequence[Endpoints], observed: Sequence[Endpoints]) -> dict[bytes, NewProtocol]:
        own = offers[0].own_check(b"") if offers[0].own_check else OwnCheck()
        handlers = {framing.prefix: framing for offer in observed for framing in offer.framings}
        by_prefix: dict[bytes, NewProtocol] = {}
        for offer in offers:
            require = self._gate.check_for(offer.right(b""), own)
            for framing in offer.framings:
                parts = handlers[framing.prefix], self._bodies, self.connections
                by_prefix[framing.prefix] = (
                    partial(GuardedConnection, *parts, framing.credentials, require)
                    if require
                    else partial(FramedConnection, *parts)
                )
        return by_prefix
