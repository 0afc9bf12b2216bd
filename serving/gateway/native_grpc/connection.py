"""An HTTP/2 connection that carries gRPC calls. nghttp2 does all of HTTP/2."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import grpc
import ngh2

from serving.core.dialect import Bytes
from serving.core.errors import ServingError
from serving.gateway.bodies import TOO_MUCH_AT_ONCE, BodyStore
from serving.gateway.connections import Connections
from serving.gateway.http_reader import MAX_HEAD_BYTES
from serving.gateway.native_grpc.call import Call, Headers
from serving.gateway.stream import SCRATCH, Stream

_Find = Callable[[bytes, dict[bytes, bytes]], Any]  # a handler, from the path and the headers

_STREAM_WINDOW_BYTES = 2 << 20
_CONNECTION_WINDOW_BYTES = 32 << 20  # wider, so that a stream which is not being read blocks no other
_PIECE_BYTES = 256 << 10
_MAX_STREAMS = 2048
# A client with short deadlines resets many streams, which the default of 33 a second takes for an attack.
_CONFIGURATION = ngh2.Configuration(
    auto_window_update=False,
    max_inbound_header_list_size=MAX_HEAD_BYTES,
    stream_reset_rate_limit=(100_000, 20_000),
)
_SETTINGS = {
    ngh2.Setting.INITIAL_WINDOW_SIZE: _STREAM_WINDOW_BYTES,
    ngh2.Setting.MAX_FRAME_SIZE: _PIECE_BYTES,
    ngh2.Setting.MAX_CONCURRENT_STREAMS: _MAX_STREAMS,
}
_HEAD = (
    (b":status", b"200"),
    (b"content-type", b"application/grpc"),
    (b"grpc-accept-encoding", b"identity,deflate,gzip"),
)
_BUFFER = memoryview(bytearray(_PIECE_BYTES))  # shared, since every read is parsed before the next


class GrpcConnection(Stream):
    def __init__(self, find: _Find, bodies: BodyStore, connections: Connections) -> None:
        super().__init__(bodies, connections)
        self._find = find
        self._http2 = ngh2.Connection(ngh2.Role.SERVER, _CONFIGURATION)
        self._http2.initiate_connection(_SETTINGS)
        self._http2.set_local_window_size(_CONNECTION_WINDOW_BYTES)
        self._calls: dict[int, Call] = {}
        self._uploading: set[int] = set()  # streams that were answered before their request had ended
        self._buffer = SCRATCH  # where the sniffer has left the first bytes
        self._loop = asyncio.get_running_loop()
        self._will_flush = self._is_blocked = False
        self._has_flushed = asyncio.Event()
        self.closed: asyncio.Future[None] = self._loop.create_future()

    def say_goodbye(self) -> None:
        """Open calls go on, and the client makes its next ones elsewhere."""
        with contextlib.suppress(ngh2.NGH2Error):
            self._http2.send_shutdown_notice()
        self._start_next()

    # The socket

    def get_buffer(self, sizehint: int) -> memoryview:
        self._buffer = _BUFFER
        return _BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        self._arrived += nbytes
        try:
            self._http2.receive_data(self._buffer[:nbytes])
            self._handle_events()
        except ngh2.NGH2Error:
            self.abort()
        else:
            if self._http2.want_write or self._unsent:
                self._start_next()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for stream_id in list(self._calls):
            self._drop(stream_id)
        self.closed.set_result(None)

    def pause_writing(self) -> None:
        self._is_blocked = True

    def resume_writing(self) -> None:
        self._is_blocked = False
        self._start_next()

    def _start_next(self) -> None:
        """All that one turn of the loop has to say leaves in one write."""
        if not self._will_flush:
            self._will_flush = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._will_flush = False
        if self._transport.is_closing():
            return
        try:
            while not self._is_blocked and (data := self._http2.data_to_send(_PIECE_BYTES)):
                self._transport.write(data)
            self._handle_events()
            if (unsent := self._http2.queued_body_size()) or self._unsent:
                self._progressed |= unsent < self._unsent
                self._set_unsent(unsent)
        except ngh2.NGH2Error:
            self.abort()
        if self._calls:
            self._has_flushed.set()

    # HTTP/2

    def _handle_events(self) -> None:
        event: Any
        for event in self._http2.events():
            kind = type(event)
            if kind is ngh2.DataReceived:
                self._receive(event.stream_id, event.data, event.end_stream)
            elif kind is ngh2.RequestReceived:
                self._begin(event.stream_id, dict(event.headers), event.end_stream)
            elif kind is ngh2.StreamClosed:
                self._uploading.discard(event.stream_id)
                self._drop(event.stream_id)
            elif kind is ngh2.TrailersReceived:
                self._receive(event.stream_id, b"", True)
            elif kind is ngh2.ConnectionClosed:
                self._transport.close()

    def _begin(self, stream_id: int, headers: dict[bytes, bytes], has_ended: bool) -> None:
        handler = self._find(headers.get(b":path", b""), headers)
        call = self._calls[stream_id] = Call(stream_id, headers, handler, self, self._bodies)
        call.has_all_input = has_ended
        if handler is None or not headers.get(b"content-type", b"").startswith(b"application/grpc"):
            call.refuse(grpc.StatusCode.UNIMPLEMENTED, "there is no such gRPC method")
        elif self._bodies.is_clogged:
            call.refuse(grpc.StatusCode.UNAVAILABLE, TOO_MUCH_AT_ONCE)
        elif has_ended or handler.request_streaming:
            call.advance()

    def _receive(self, stream_id: int, data: bytes, has_ended: bool) -> None:
        call = self._calls.get(stream_id)
        if call is None:
            self._acknowledge(len(data), stream_id)
            if stream_id in self._uploading and not has_ended:
                self._stop_upload(stream_id)
            return
        call.has_all_input = has_ended
        # While a whole message waits to be read, the client's window stays as it is.
        if call.reader.complete:
            call.unacknowledged += len(data)
        else:
            self._acknowledge(len(data), stream_id)
        try:
            call.reader.feed(data)
        except ServingError as error:
            call.fail(error)
        else:
            call.advance()

    def _stop_upload(self, stream_id: int) -> None:
        """Only once the reply has left, which the reset would overtake."""
        if not (self._http2.want_write or self._http2.queued_body_size(stream_id)):
            self._uploading.discard(stream_id)
            with contextlib.suppress(ngh2.StreamProtocolError):
                self._http2.reset_stream(stream_id, ngh2.ErrorCode.NO_ERROR)

    def _acknowledge(self, size: int, stream_id: int) -> None:
        if size:
            self._http2.acknowledge_received_data(size, stream_id)

    def _drop(self, stream_id: int) -> None:
        call = self._calls.pop(stream_id, None)
        if call is not None:
            call.abandon()
            if call.unacknowledged and not self._transport.is_closing():
                self.consumed(call)

    # For calls. One that has been dropped may still be unwinding, and its stream may have just been reset.

    def send(self, call: Call, parts: Sequence[Bytes]) -> None:
        if call.id in self._calls:
            self._progressed = True
            try:
                if not call.has_begun_reply:
                    call.has_begun_reply = True
                    self._http2.send_response(call.id, _HEAD)
                for part in parts:
                    self._http2.send_data(call.id, part)
            except ngh2.NGH2Error:
                self._drop(call.id)

    def finish(self, call: Call, trailers: Headers) -> None:
        if call.id in self._calls:
            try:
                if call.has_begun_reply:
                    self._http2.send_trailers(call.id, trailers)
                else:
                    self._http2.send_response(call.id, (*_HEAD, *trailers), end_stream=True)
                if not call.has_all_input:
                    self._uploading.add(call.id)
            except ngh2.NGH2Error:
                pass
            self._drop(call.id)
            self._start_next()

    def consumed(self, call: Call) -> None:
        size, call.unacknowledged = call.unacknowledged, 0
        with contextlib.suppress(ngh2.ConnectionStateError):
            self._acknowledge(size, call.id)
        self._start_next()

    async def drain(self, call: Call) -> None:
        self._start_next()
        while call.id in self._calls and self._http2.queued_body_size(call.id) > _PIECE_BYTES:
            self._has_flushed.clear()
            await self._has_flushed.wait()

    # For `Connections`

    @property
    def is_busy(self) -> bool:
        return bool(
            self._calls or self._will_flush or self._unsent or self._transport.get_write_buffer_size()
        )

    @property
    def _is_receiving(self) -> bool:
        """Or waiting for the client to open its window, which is as much of a stall."""
        is_midway = (not call.is_running or call.reader.is_midway for call in self._calls.values())
        return bool(self._unsent) or any(is_midway)

    @property
    def _is_answering(self) -> bool:
        return not self._unsent and any(
            call.is_running and not call.reader.is_midway for call in self._calls.values()
        )
