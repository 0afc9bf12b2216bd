"""grpcio, with the dialects' services, health and reflection."""

import secrets

import grpc
from grpc_health.v1 import health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from serving.core.config import ServerConfig
from serving.core.dialect import GrpcServices
from serving.gateway import grpc_health
from serving.gateway.connections import connection_limit
from serving.gateway.grpc_uploads import Uploads

# Paddle's Java SDK opens a channel for every call, and never closes one. The goodbye is a graceful one.
_IDLE_MILLISECONDS = 120_000
_WINDOW_BYTES = 2 << 20


class GrpcServer:
    def __init__(self, config: ServerConfig, role: str, services: GrpcServices, uploads: Uploads) -> None:
        self.address = f"hotserve-grpc/{secrets.token_hex(16)}"
        self._health = grpc_health.GrpcHealth(services)
        self._server = grpc.aio.server(
            options=[
                ("grpc.max_receive_message_length", min(config.limits.max_body_bytes, 2**31 - 1)),
                ("grpc.max_send_message_length", -1),
                # Left to itself, grpcio widens the window until whole messages arrive unasked.
                ("grpc.http2.bdp_probe", 0),
                ("grpc.http2.lookahead_bytes", _WINDOW_BYTES),
                ("grpc.http2.max_frame_size", _WINDOW_BYTES),
                ("grpc.enable_channelz", 0),  # statistics on every call, which nothing reads
                ("grpc.so_reuseport", 1),  # every gateway listens on the same ports
                ("grpc.max_allowed_incoming_connections", connection_limit()),
                ("grpc.max_connection_idle_ms", _IDLE_MILLISECONDS),
                ("grpc.keepalive_permit_without_calls", 1),
                ("grpc.http2.min_ping_interval_without_data_ms", 1000),
            ]
        )
        self._server.add_generic_rpc_handlers(
            [
                grpc.method_handlers_generic_handler(
                    service, {name: uploads.guard(handler) for name, handler in methods.items()}
                )
                for service, methods in services.items()
            ]
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection(
            [*services, grpc_health.SERVICE_NAME, reflection.SERVICE_NAME], self._server
        )
        self._server.add_insecure_port(f"unix-abstract:{self.address}")
        for listener in config.listeners:
            if listener.role == role and listener.grpc_only:
                host = f"[{listener.host}]" if ":" in listener.host else listener.host
                self._server.add_insecure_port(f"{host}:{listener.port}")

    async def start(self) -> None:
        await self._server.start()

    async def stop(self, grace: float) -> None:
        self._health.report(ready=False, stopping=True)
        await self._server.stop(grace)

    def report_readiness(self, ready: bool) -> None:
        self._health.report(ready)
