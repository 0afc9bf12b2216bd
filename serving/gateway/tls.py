"""TLS between a socket and the protocols of the port.

The event loop's own TLS hides what the socket has yet to send, on which the limits on slow readers and the
drain depend, and it hides a connection until its handshake has ended.
"""

import asyncio
import contextlib
import ssl
from collections.abc import Callable, Iterable
from typing import Any, cast

from serving.core.dialect import Bytes
from serving.gateway.stream import SCRATCH

TLS_PREFIX = b"\x16"  # a handshake's record

_PIECE_BYTES = 64 << 10  # OpenSSL's buffers never shrink, so they are given little at a time
_CIPHERTEXT = memoryview(bytearray(_PIECE_BYTES))  # shared, as `SCRATCH` is


class TlsConnection(asyncio.BufferedProtocol, asyncio.Transport):
    """A protocol to the socket, and a transport to the protocol within."""

    def __init__(self, context: ssl.SSLContext, new_protocol: Callable[[], asyncio.BaseProtocol]) -> None:
        super().__init__()
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._inner = new_protocol()
        self._buffer = SCRATCH  # where the sniffer has left the first bytes
        self._is_paused = False
        self._has_ended = False  # its writing half

    # To the socket

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._inner.connection_made(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._inner.connection_lost(exc)
        del self._inner  # it refers back to this

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        if not self._has_ended:
            self._incoming.write(self._buffer[:nbytes])
            self._buffer = _CIPHERTEXT
            self._deliver()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def _deliver(self) -> None:
        """The first reads carry out the handshake."""
        try:
            while not (self._is_paused or self._has_ended or self._socket.is_closing()):
                if not self._deliver_record():
                    self.close()
        except ssl.SSLWantReadError:
            self._flush()
        except ssl.SSLError:
            self._flush()  # the alert that tells the client why
            self._has_ended = True
            self._socket.write_eof()  # closing on unread data would lose the alert; the client now leaves

    def _deliver_record(self) -> bool:
        inner = self._inner
        if isinstance(inner, asyncio.BufferedProtocol):
            buffer = cast(memoryview, inner.get_buffer(-1))
            if size := cast(int, self._tls.read(min(len(buffer), _PIECE_BYTES), cast(Any, buffer))):
                inner.buffer_updated(size)
            return size > 0
        if data := self._tls.read(_PIECE_BYTES):
            cast(asyncio.Protocol, inner).data_received(data)
        return bool(data)

    def _flush(self) -> None:
        if self._outgoing.pending and not self._socket.is_closing():
            self._socket.write(self._outgoing.read())

    # To the protocol within

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._inner = protocol

    def write(self, data: Bytes) -> None:
        self.writelines([data])

    def writelines(self, list_of_data: Iterable[Bytes]) -> None:
        if self._has_ended:
            return
        records = []
        for data in list_of_data:
            part = memoryview(data)
            for start in range(0, len(part), _PIECE_BYTES):
                self._tls.write(part[start : start + _PIECE_BYTES])
                records.append(self._outgoing.read())
        self._socket.writelines(records)  # at once, so that `pause_writing` sees all that waits

    def write_eof(self) -> None:
        if self._say_goodbye():
            self._socket.write_eof()

    def close(self) -> None:
        self._say_goodbye()
        self._socket.close()

    def _say_goodbye(self) -> bool:
        if self._has_ended or self._socket.is_closing():
            return False
        self._has_ended = True
        with contextlib.suppress(ssl.SSLError):  # the client's own goodbye is not awaited
            self._tls.unwrap()
        self._flush()
        return True

    def abort(self) -> None:
        self._socket.abort()

    def is_closing(self) -> bool:
        return self._socket.is_closing()

    def pause_reading(self) -> None:
        self._is_paused = True
        self._socket.pause_reading()

    def resume_reading(self) -> None:
        self._is_paused = False
        self._socket.resume_reading()
        asyncio.get_running_loop().call_soon(self._deliver)

    def get_write_buffer_size(self) -> int:
        return self._socket.get_write_buffer_size()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._socket.get_extra_info(name, default)
