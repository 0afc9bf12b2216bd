"""gRPC on the gateway's own event loop, in place of grpcio's server."""

from collections.abc import Sequence

from serving.core.dialect import Endpoints
from serving.gateway.bodies import BodyStore
from serving.gateway.connections import Connections
from serving.gateway.gate import Gate
from serving.gateway.grpc_methods import GrpcMethods
from serving.gateway.native_grpc.connection import GrpcConnection
from serving.gateway.observing import Observer


class NativeGrpcServer:
    """It has no socket of its own: the gateway's ports hand it their connections."""

    def __init__(
        self,
        offers: Sequence[Endpoints],
        observer: Observer,
        gate: Gate,
        bodies: BodyStore,
        connections: Connections,
    ) -> None:
        self._methods = GrpcMethods(offers, observer, gate, lambda handler: handler)
        self._bodies = bodies
        self._connections = connections
        self._open: set[GrpcConnection] = set()

    def new_connection(self) -> GrpcConnection:
        connection = GrpcConnection(self._methods.find, self._bodies, self._connections)
        self._open.add(connection)
        connection.closed.add_done_callback(lambda _: self._open.discard(connection))
        return connection

    async def stop(self, grace: float) -> None:
        """The gateway waits for its connections, as for all others."""
        self._methods.health.report(ready=False, stopping=True)
        for connection in self._open:
            connection.say_goodbye()

    def report_readiness(self, ready: bool) -> None:
        self._methods.health.report(ready)
