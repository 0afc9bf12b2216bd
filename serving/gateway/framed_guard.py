"""A framed connection behind the gate: each frame's envelope is judged before its body gets memory."""

from collections.abc import Callable

from serving.core.access import Headers
from serving.core.dialect import FramedExchange, Framing
from serving.core.errors import ServingError
from serving.gateway.bodies import BodyStore
from serving.gateway.connections import Connections
from serving.gateway.framed import Frame, FramedConnection


class GuardedConnection(FramedConnection):
    def __init__(
        self,
        framing: Framing,
        bodies: BodyStore,
        connections: Connections,
        credentials: Callable[[FramedExchange], Headers],
        require: Callable[[Headers], None],
    ) -> None:
        super().__init__(framing, bodies, connections)
        self._credentials = credentials
        self._require = require
        self._authorization = b""  # said once for a connection, but checked for each frame: it may be revoked
        self._unjudged_size: int | None = None  # of the body whose start is arriving

    def _begin(self, header: bytes) -> None:
        size = self._unjudged_size = self._framing.body_size(header)
        if size is None:
            self._stop_reading()
            return
        self._incoming, self._wanted = Frame(self, header), min(size, self._framing.envelope_bytes)
        if not size:
            self._end()

    def _end(self) -> None:
        frame, size, self._unjudged_size = self._incoming, self._unjudged_size, None
        if frame is not None and size is not None:
            start = frame.body
            try:
                self._judge(frame)
                if len(start) < size:
                    frame.body = body = self._bodies.allocate(size)
                    body[: len(start)] = start
                    self._large = body[len(start) :]
                    return
            except ServingError as error:
                frame.refusal = type(error)(*error.args)  # a copy has no traceback to keep the frame alive
                self._skip = size - len(start)
        super()._end()

    def _judge(self, frame: Frame) -> None:
        headers = {b"authorization": self._authorization, **self._credentials(frame)}
        self._authorization = headers[b"authorization"]
        self._require(headers)
