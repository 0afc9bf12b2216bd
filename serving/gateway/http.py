"""An HTTP/1.1 connection: it answers its requests one at a time, in order."""

from serving.core.dialect import Bytes
from serving.core.errors import ServingError
from serving.gateway.bodies import BodyStore
from serving.gateway.connections import Connections
from serving.gateway.exchange import Exchange
from serving.gateway.http_reader import HttpReader
from serving.gateway.http_routes import HttpRoutes

_MAX_STREAM_BACKLOG_BYTES = 64 << 20


class HttpConnection(HttpReader):
    def __init__(self, routes: HttpRoutes, bodies: BodyStore, connections: Connections) -> None:
        super().__init__(routes, bodies, connections)
        self._running: Exchange | None = None
        self._starting = False

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._running is not None and self._running.work is not None:
            self._running.work.cancel()

    def _invite_body(self) -> None:
        if self._running is None and not self._complete:  # else it would overtake an earlier reply
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _turn_away(self, error: ServingError) -> None:
        self._give_up(error)
        self._start_next()

    def _take(self, exchange: Exchange) -> None:
        if self._running is None and not self._complete and not self._unsent:
            self._running = exchange
            exchange.start(self._bodies)
        else:
            self._complete.append(exchange)
            self._start_next()

    def _start_next(self) -> None:
        if self._starting:
            return
        self._starting = True
        while self._complete and self._running is None and not self._unsent:
            self._running = self._complete.popleft()
            self._running.start(self._bodies)
        self._starting = False
        if self._complete or self._paused:
            self._pause_reading(bool(self._complete))

    def write_some(self, parts: list[Bytes], size: int) -> None:
        if self._transport.get_write_buffer_size() > _MAX_STREAM_BACKLOG_BYTES:
            self.abort()
        elif not self._transport.is_closing():
            self._send(parts, size)

    def write_last(self, exchange: Exchange, parts: list[Bytes], size: int) -> None:
        self._running = None
        self._progressed = True
        if self._transport.is_closing():
            self._complete.clear()
            return
        self._send(parts, size)
        if exchange.keep_alive:
            if self._complete:
                self._start_next()
            return
        self._complete.clear()
        if self._broken:
            self._hang_up()
            self._start_next()
        else:
            self._transport.close()

    # For `Connections`

    @property
    def is_busy(self) -> bool:
        return bool(
            self._running or self._incoming or self._complete or self._transport.get_write_buffer_size()
        )

    @property
    def _is_receiving(self) -> bool:
        return bool(self._incoming or self._head_bytes or self._url)

    @property
    def _is_answering(self) -> bool:
        return self._running is not None
