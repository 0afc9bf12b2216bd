"""The one port for HTTP/1.1, gRPC and a dialect's own framing. A connection's first bytes tell which."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import cast

from serving.channel.sockets import connect_to
from serving.gateway.connections import Connections
from serving.gateway.exchange import PLAIN_TEXT
from serving.gateway.stream import SCRATCH
from serving.gateway.tls import TLS_PREFIX

NewProtocol = Callable[[], asyncio.BufferedProtocol]

HTTP2_PREFACE = b"PRI "
_NO_ROOM = (
    b"HTTP/1.1 503 Service Unavailable\r\n" + PLAIN_TEXT + b"connection: close\r\n\r\n"
    b"the server has too many busy connections (--max_connections); connect again later\n"
)


class Sniffer(asyncio.BufferedProtocol):
    is_busy = False

    def __init__(
        self,
        connections: Connections,
        new_http_connection: NewProtocol,
        by_prefix: Mapping[bytes, NewProtocol],
        grpc_address: str | None,
    ) -> None:
        self._connections = connections
        self._new_http_connection = new_http_connection
        self._by_prefix = by_prefix
        self._grpc_address = grpc_address
        self._seen = b""
        self._checked = False
        self._is_refused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        # One too many stays only until it has been told so, or until the next one comes.
        self._has_room = self._connections.make_room()
        self._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)

    def get_buffer(self, sizehint: int) -> memoryview:
        SCRATCH[: len(self._seen)] = self._seen
        return SCRATCH[len(self._seen) :]

    def buffer_updated(self, nbytes: int) -> None:
        size = len(self._seen) + nbytes
        prefixes = (HTTP2_PREFACE, *self._by_prefix)
        prefix = next((each for each in prefixes if each.startswith(SCRATCH[: min(size, len(each))])), None)
        if self._is_refused or not (self._has_room or prefix == TLS_PREFIX):
            self._refuse(is_http=prefix is None)
        elif prefix is None:
            self._hand_over(self._new_http_connection(), size)
        elif size < len(prefix):
            self._seen = bytes(SCRATCH[:size])
        elif prefix in self._by_prefix:
            self._hand_over(self._by_prefix[prefix](), size)
        elif self._grpc_address is None:
            self.abort()
        else:
            self._seen = bytes(SCRATCH[:size])
            self._transport.pause_reading()
            self._relaying = asyncio.create_task(self._relay_to_grpc(self._grpc_address))

    def _refuse(self, is_http: bool) -> None:
        if self._is_refused:
            return
        self._is_refused = True
        if is_http:
            self._transport.write(_NO_ROOM)
        self._transport.write_eof()  # closing on unread data would lose the reply

    def _hand_over(self, connection: asyncio.BufferedProtocol, size: int) -> None:
        self._connections.discard(self)
        self._transport.set_protocol(connection)
        connection.connection_made(self._transport)
        connection.buffer_updated(size)

    async def _relay_to_grpc(self, address: str) -> None:
        """grpcio cannot adopt a connection, so its bytes are passed on."""
        client = self._transport
        try:
            connect = partial(asyncio.get_running_loop().create_unix_connection, lambda: _Relay(client))
            server, _ = await (
                connect(address) if address.startswith("/") else connect(sock=connect_to(address))
            )
        except OSError:
            client.close()
            return
        if client.is_closing():
            server.close()
            return
        self._connections.discard(self)
        client.set_protocol(_ClientRelay(client, server, self._connections))
        client.resume_reading()  # only now does uvloop see that the protocol is of the unbuffered kind
        server.write(self._seen)

    def end_if_stalled(self) -> None:
        """With TLS, this bounds the handshake too."""
        if self._checked:
            self.abort()
        self._checked = True

    def abort(self) -> None:
        self._transport.abort()


class _Relay(asyncio.Protocol):
    """Writes what it reads to the other side, at the pace of the slower one."""

    def __init__(self, other: asyncio.Transport) -> None:
        self._other = other

    def data_received(self, data: bytes) -> None:
        if not self._other.is_closing():
            self._other.write(data)

    def pause_writing(self) -> None:
        self._other.pause_reading()

    def resume_writing(self) -> None:
        self._other.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._other.close()


class _ClientRelay(_Relay):
    """The half that faces the client. Only grpcio knows whether calls are open, so it is never evicted."""

    def __init__(
        self, client: asyncio.Transport, server: asyncio.Transport, connections: Connections
    ) -> None:
        super().__init__(server)
        self._client = client
        self._connections = connections
        self._unsent = 0
        self._progressed = True
        connections.add(self, evictable=False)

    def resume_writing(self) -> None:
        self._progressed = True
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self._other.abort()

    @property
    def is_busy(self) -> bool:
        """Asked once grpcio has stopped, when its last replies may still be passing through."""
        return not self._other.is_closing() or self._client.get_write_buffer_size() > 0

    def end_if_stalled(self) -> None:
        unsent = self._client.get_write_buffer_size()
        if unsent > 0 and unsent == self._unsent and not self._progressed:
            self.abort()
        self._progressed, self._unsent = False, unsent

    def abort(self) -> None:
        self._client.abort()
