"""A connection in a dialect's own framing. Its calls run side by side, and are answered as they end."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from serving.channel.arena import SHARE_FROM_BYTES
from serving.core.dialect import Bytes, Framing
from serving.core.errors import ServingError, Unavailable
from serving.core.offload import convert
from serving.core.request import Cancellable
from serving.gateway.bodies import TOO_MUCH_AT_ONCE, BodyStore, gzip
from serving.gateway.connections import Connections
from serving.gateway.stream import SCRATCH, Stream

MAX_RUNNING = 128  # further calls wait in the socket

Fail = Callable[[ServingError], None]


class Frame:
    __slots__ = ("_connection", "body", "header", "refusal", "work")

    def __init__(self, connection: "FramedConnection", header: bytes) -> None:
        self.header = header
        self.body: Bytes = b""
        self.work: Cancellable | None = None
        self.refusal: ServingError | None = None  # why only the start of the body is kept
        self._connection = connection

    def inflate(self, body: Bytes, then: Callable[[Bytes], None], fail: Fail) -> None:
        self._connection.inflate(body, then, fail)

    def deflate(self, parts: Sequence[Bytes], then: Callable[[bytes], None], fail: Fail) -> None:
        convert(sum(map(len, parts)), partial(gzip, parts), then, fail)

    def respond(self, parts: Sequence[Bytes] | None) -> None:
        # Let go at once, so that the body's shared memory does not wait for the garbage collector.
        self.body, self.work = b"", None
        self._connection.finish(self, parts)


class FramedConnection(Stream):
    def __init__(self, framing: Framing, bodies: BodyStore, connections: Connections) -> None:
        super().__init__(bodies, connections)
        self._framing = framing
        self._incoming: Frame | None = None  # once its header is here
        self._wanted = framing.header_bytes  # the size of the header or body that is arriving
        self._pieces = bytearray()  # of a header or a small body
        self._large: memoryview | None = None  # the unfilled rest of a body that is read in place
        self._skip = 0  # the rest of a refused body
        self._complete: deque[Frame] = deque()
        self._running: set[Frame] = set()
        self._starting = False
        self._inflating = False
        self._broken = False  # the rest of the stream has no meaning, and is thrown away

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._complete.clear()
        self._stop_reading()
        for frame in list(self._running):
            if frame.work is not None:
                frame.work.cancel()

    # Reading

    def get_buffer(self, sizehint: int) -> memoryview:
        return SCRATCH if self._large is None else self._large

    def buffer_updated(self, nbytes: int) -> None:
        self._arrived += nbytes
        if self._large is not None:
            self._filled(self._large[nbytes:])
        else:
            data = SCRATCH[:nbytes]
            while data and not self._broken:
                data = data[self._take(data) :]
        self._start_next()

    def _take(self, data: memoryview) -> int:
        if self._large is not None:
            count = min(len(data), len(self._large))
            self._large[:count] = data[:count]
            self._filled(self._large[count:])
        elif self._skip and self._incoming is None:
            count = min(len(data), self._skip)
            self._skip -= count
        else:
            count = min(len(data), self._wanted - len(self._pieces))
            self._pieces += data[:count]
            if len(self._pieces) == self._wanted:
                whole = bytes(self._pieces)
                self._pieces.clear()
                if self._incoming is None:
                    self._begin(whole)
                else:
                    self._incoming.body = whole
                    self._end()
        return count

    def _begin(self, header: bytes) -> None:
        size = self._framing.body_size(header)
        if size is None:
            self._stop_reading()
            return
        frame = self._incoming = Frame(self, header)
        self._wanted = size
        if size >= SHARE_FROM_BYTES:
            try:
                frame.body = self._large = self._bodies.allocate(size)
            except ServingError as error:
                frame.refusal = type(error)(*error.args)  # a copy has no traceback to keep the frame alive
                self._wanted = min(size, self._framing.envelope_bytes)
                self._skip = size - self._wanted
        elif not size:
            self._end()

    def _filled(self, rest: memoryview) -> None:
        self._large = rest or None
        if not rest:
            self._end()

    def _end(self) -> None:
        assert self._incoming is not None
        self._complete.append(self._incoming)
        self._incoming, self._wanted, self._checks = None, self._framing.header_bytes, 0

    def _stop_reading(self) -> None:
        self._broken = True
        self._incoming = self._large = None
        self._pieces.clear()
        self._skip = 0

    # Answering

    def _start_next(self) -> None:
        if self._starting or self._transport.is_closing():
            return
        self._starting = True
        while self._complete and len(self._running) < MAX_RUNNING and not (self._unsent or self._inflating):
            frame = self._complete.popleft()
            self._running.add(frame)
            if frame.refusal is not None or self._bodies.is_clogged:
                self._framing.refuse(frame, frame.refusal or Unavailable(TOO_MUCH_AT_ONCE))
            else:
                self._framing.handle(frame)
        self._starting = False
        if self._complete or self._paused:
            self._pause_reading(bool(self._complete))
        if self._broken and not self._complete and not self._running:
            self._hang_up()

    def inflate(self, body: Bytes, then: Callable[[Bytes], None], fail: Fail) -> None:
        """One body at a time, as over HTTP: no limit of the router's covers those that await a thread."""

        def go_on(step: Callable[[Any], None], outcome: Bytes | ServingError) -> None:
            self._inflating = False
            step(outcome)
            self._start_next()

        self._inflating = True
        self._bodies.inflate(body, partial(go_on, then), partial(go_on, fail))

    def finish(self, frame: Frame, parts: Sequence[Bytes] | None) -> None:
        self._running.remove(frame)
        self._progressed = True
        if parts is None:
            self._complete.clear()
            self._stop_reading()
        elif not self._transport.is_closing():
            self._send(parts, sum(map(len, parts)))
            if self._unsent:  # the transport tells only of the first reply that had to wait
                self._set_unsent(self._transport.get_write_buffer_size() or self._unsent)
        self._start_next()

    # For `Connections`

    @property
    def _is_receiving(self) -> bool:
        return bool(self._incoming or self._pieces or self._skip)

    @property
    def _is_answering(self) -> bool:
        return bool(self._running)

    @property
    def is_busy(self) -> bool:
        return bool(
            self._running or self._incoming or self._complete or self._transport.get_write_buffer_size()
        )
