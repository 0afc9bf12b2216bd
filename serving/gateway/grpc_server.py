"""gRPC on grpcio's server."""

import logging
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from serving.core.config import Listener, ServerConfig
from serving.core.dialect import Endpoints
from serving.core.renewal import Renewed
from serving.gateway.connections import connection_limit
from serving.gateway.gate import Gate
from serving.gateway.grpc_methods import GrpcMethods
from serving.gateway.grpc_uploads import Handler, Uploads
from serving.gateway.http_reader import MAX_HEAD_BYTES
from serving.gateway.observing import Observer

if TYPE_CHECKING:
    from serving.core.certificates import Identity

# Paddle's Java SDK opens a channel for every call, and never closes one. The goodbye is a graceful one.
_IDLE_MILLISECONDS = 120_000
_WINDOW_BYTES = 2 << 20

# grpcio logs a traceback when a call ends just before its reply, which any client can bring about.
logging.getLogger("grpc._cython.cygrpc").addFilter(
    lambda record: not str(record.msg).startswith("ExecuteBatchError")
)


class _Finder(grpc.GenericRpcHandler):
    def __init__(self, methods: GrpcMethods) -> None:
        self._methods = methods

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Handler | None:
        metadata = handler_call_details.invocation_metadata if self._methods.reads_metadata else ()
        headers = {
            key.encode(): value.encode(errors="replace") for key, value in metadata if isinstance(value, str)
        }
        return self._methods.find(handler_call_details.method.encode(), headers)


class GrpcServer:
    def __init__(
        self,
        config: ServerConfig,
        offers: Sequence[Endpoints],
        observer: Observer,
        uploads: Uploads,
        gate: Gate,
    ) -> None:
        self._config = config
        self._server = grpc.aio.server(options=_options(config))
        self._methods = GrpcMethods(offers, observer, gate, uploads.guard)
        self._server.add_generic_rpc_handlers([_Finder(self._methods)])

    def listen(self, listener: Listener, identity: "Renewed[Identity] | None") -> None:
        host = f"[{listener.host}]" if ":" in listener.host else listener.host
        if identity is None:
            self._server.add_insecure_port(f"{host}:{listener.port}")
        else:
            self._server.add_secure_port(f"{host}:{listener.port}", _credentials(identity))

    def listen_for_relay(self, private_name: str | None) -> str:
        """Returns a Unix socket's address. Any local user can reach an abstract one, and so get past the
        check of client certificates. One with a `private_name` lies in the server's own folder instead."""
        if private_name is None:
            name = f"hotserve-grpc/{secrets.token_hex(16)}"
            self._server.add_insecure_port(f"unix-abstract:{name}")
            return name
        folder = Path(self._config.state_folder, "sockets")
        folder.mkdir(0o700, exist_ok=True)
        path = (
            f"/proc/self/fd/{os.open(folder, os.O_PATH)}/{private_name}"  # an address has 107 bytes at most
        )
        self._server.add_insecure_port(f"unix:{path}")
        return path

    async def start(self) -> None:
        await self._server.start()

    async def stop(self, grace: float) -> None:
        self._methods.health.report(ready=False, stopping=True)
        await self._server.stop(grace)

    def report_readiness(self, ready: bool) -> None:
        self._methods.health.report(ready)


def _options(config: ServerConfig) -> list[tuple[str, int]]:
    limits = config.limits
    return [
        ("grpc.max_receive_message_length", min(limits.max_body_bytes, 2**31 - 1)),
        ("grpc.max_send_message_length", -1),
        # Between these two, grpcio would refuse at random.
        ("grpc.max_metadata_size", MAX_HEAD_BYTES),
        ("grpc.absolute_max_metadata_size", MAX_HEAD_BYTES),
        # Left to itself, grpcio widens the window until whole messages arrive unasked.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", _WINDOW_BYTES),
        ("grpc.http2.max_frame_size", _WINDOW_BYTES),
        ("grpc.enable_channelz", 0),  # statistics on every call, which nothing reads
        ("grpc.so_reuseport", 1),  # every gateway listens on the same ports
        ("grpc.max_allowed_incoming_connections", connection_limit(limits)),
        ("grpc.server_handshake_timeout_ms", int(2000 * limits.stall_seconds)),
        ("grpc.max_connection_idle_ms", _IDLE_MILLISECONDS),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ]


def _credentials(identity: "Renewed[Identity]") -> grpc.ServerCredentials:
    given = identity.current

    def configuration() -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([(given.key, given.chain)], given.client_ca)

    def renewed() -> grpc.ServerCertificateConfiguration | None:
        """grpcio asks before each handshake."""
        nonlocal given
        before, given = given, identity.current
        return None if given is before else configuration()

    is_mutual = given.client_ca is not None
    return grpc.dynamic_ssl_server_credentials(configuration(), renewed, is_mutual)  # type: ignore[arg-type]
