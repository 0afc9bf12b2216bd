"""gRPC on the gateway's own event loop, in place of grpcio's server."""

from collections.abc import Mapping
from typing import Any

from serving.core.dialect import GrpcServices
from serving.gateway.bodies import BodyStore
from serving.gateway.connections import Connections
from serving.gateway.grpc_health import GrpcHealth
from serving.gateway.grpc_server import add_standard_services
from serving.gateway.native_grpc.connection import GrpcConnection


class NativeGrpcServer:
    def __init__(self, services: GrpcServices, bodies: BodyStore, connections: Connections) -> None:
        self._bodies = bodies
        self._connections = connections
        self._open: set[GrpcConnection] = set()
        self._methods: dict[bytes, Any] = {}
        self._health = GrpcHealth(services)
        for service, methods in services.items():
            self.add_registered_method_handlers(service, methods)
        add_standard_services(self, services, self._health)

    def new_connection(self) -> GrpcConnection:
        connection = GrpcConnection(self._methods, self._bodies, self._connections)
        self._open.add(connection)
        connection.closed.add_done_callback(lambda _: self._open.discard(connection))
        return connection

    async def start(self) -> None:
        """It listens on the gateway's sockets."""

    async def stop(self, grace: float) -> None:
        """The gateway waits for its connections, as for all others."""
        self._health.report(ready=False, stopping=True)
        for connection in self._open:
            connection.say_goodbye()

    def report_readiness(self, ready: bool) -> None:
        self._health.report(ready)

    # Generated code adds a service to a server through both of these.

    def add_registered_method_handlers(self, service: str, methods: Mapping[str, Any]) -> None:
        self._methods |= {f"/{service}/{name}".encode(): handler for name, handler in methods.items()}

    def add_generic_rpc_handlers(self, _: object) -> None:
        pass
