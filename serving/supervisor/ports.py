"""The listening sockets."""

import socket

from serving.core.config import Listener
from serving.core.errors import StartupError


def check_free(host: str, port: int) -> None:
    """Gateways share their ports by SO_REUSEPORT, which would let a second server join in silence."""
    _bind(host, port, shared=False).close()


def open_listeners(listener: Listener, count: int, on_grpcio: bool) -> list[socket.socket | None]:
    """One for each gateway, so that the kernel spreads the connections evenly. grpcio opens its own."""
    check_free(listener.host, listener.port)
    return [
        None if listener.grpc_only and on_grpcio else _bind(listener.host, listener.port, True)
        for _ in range(count)
    ]


def _bind(host: str, port: int, shared: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port),
            family=family,
            backlog=socket.SOMAXCONN,
            reuse_port=shared,
            dualstack_ipv6=host == "::",
        )
    except OSError as error:
        raise StartupError(f"cannot listen on port {port} of {host}: {error.strerror}") from None
