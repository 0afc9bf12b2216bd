"""One gRPC call. To its handler it is what grpcio calls a context."""

import asyncio
import inspect
import logging
import re
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any, NoReturn, Protocol
from urllib.parse import quote

import grpc

from serving.core.dialect import ID_HEADER, VERSION_HEADER, Bytes
from serving.core.errors import InvalidRequest, ServingError, TooLarge, Unavailable
from serving.core.grpc_exchange import ExchangeMethod, shortened
from serving.core.request import Cancellable
from serving.gateway.bodies import BodyStore
from serving.gateway.native_grpc.messages import PREFIX, MessageReader

log = logging.getLogger(__name__)

Headers = Sequence[tuple[bytes, bytes]]
Code = grpc.StatusCode

_TIMEOUT = re.compile(rb"(\d{1,8})([HMSmun])")
_SECONDS = {b"H": 3600.0, b"M": 60.0, b"S": 1.0, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_PRINTABLE = bytes(code for code in range(0x21, 0x7F) if code != ord("%"))
_STATUS_FIELDS = {code: (b"grpc-status", b"%d" % code.value[0]) for code in Code}
_CODES: dict[type, Code] = {TooLarge: Code.RESOURCE_EXHAUSTED, Unavailable: Code.UNAVAILABLE}
_SUCCESS, _VERSION, _ID = _STATUS_FIELDS[Code.OK], VERSION_HEADER.encode(), ID_HEADER.encode()
_JOIN_UP_TO_BYTES = 16 << 10


class Wire(Protocol):
    """The call's connection."""

    @property
    def peer(self) -> str: ...

    def send(self, call: "Call", parts: Sequence[Bytes]) -> None: ...

    def finish(self, call: "Call", trailers: Headers) -> None: ...

    def consumed(self, call: "Call") -> None: ...

    async def drain(self, call: "Call") -> None: ...


class _Aborted(Exception):
    pass


def _framed(parts: Sequence[Bytes]) -> Sequence[Bytes]:
    size = sum(map(len, parts))
    framed = (PREFIX.pack(False, size), *parts)
    return (b"".join(framed),) if size <= _JOIN_UP_TO_BYTES else framed


class Call:
    __slots__ = (
        *("_arrived", "_bodies", "_code", "_details", "_handler", "_has_input", "_headers", "_trailing"),
        *("_wire", "has_all_input", "has_begun_reply", "id", "is_running", "reader", "request_id", "task"),
        *("unacknowledged", "work"),
    )

    def __init__(
        self, stream_id: int, headers: dict[bytes, bytes], handler: Any, wire: Wire, bodies: BodyStore
    ) -> None:
        self.id = stream_id
        self.reader = MessageReader(bodies)
        self.task: asyncio.Task[None] | None = None
        self.work: Cancellable | None = None
        self.request_id = ""
        self.is_running = False
        self.has_all_input = self.has_begun_reply = False
        self.unacknowledged = 0  # bytes for which the client's window has not been opened again
        self._headers = headers
        self._handler = handler
        self._wire = wire
        self._bodies = bodies
        self._arrived = time.monotonic()
        self._has_input: asyncio.Future[None] | None = None
        self._code, self._details = Code.OK, ""
        self._trailing: Sequence[tuple[str, str]] = ()

    def advance(self) -> None:
        """Called when the stream begins, and whenever more of it has come."""
        complete, method = self.reader.complete, self._handler.unary_unary
        if not self.is_running:
            self.is_running = bool(complete or self.has_all_input or self._handler.request_streaming)
            if complete and type(method) is ExchangeMethod and not complete[0].is_compressed:
                method.handle(complete.popleft().body, self)
            elif self.is_running:
                self.task = asyncio.get_running_loop().create_task(self._run())
        elif self._has_input is not None and not self._has_input.done():
            self._has_input.set_result(None)

    def abandon(self) -> None:
        """Its stream has ended, in whatever way."""
        task, work, self.task, self.work = self.task, self.work, None, None
        self.reader.clear()
        if work is not None:
            work.cancel()
        if task is not None and task is not asyncio.current_task():
            task.cancel()

    def respond(self, version: str, parts: Sequence[Bytes]) -> None:
        self.work = None
        self._wire.send(self, _framed(parts))
        trailers = [_SUCCESS]
        if version:
            trailers.append((_VERSION, version.encode()))
        if self.request_id:
            trailers.append((_ID, self.request_id.encode()))
        self._wire.finish(self, trailers)

    def refuse(self, code: Code, details: str) -> None:
        self._code, self._details = code, shortened(details)
        if self.request_id:
            self._trailing = ((ID_HEADER, self.request_id),)
        self._finish()

    def header(self, name: str) -> str:
        return self._headers.get(name.encode(), b"").decode("latin-1")

    def fail(self, error: ServingError) -> None:
        self.refuse(_CODES.get(type(error), Code.INVALID_ARGUMENT), str(error))

    async def _run(self) -> None:
        handler = self._handler
        behaviour = (
            handler.unary_unary or handler.stream_stream or handler.unary_stream or handler.stream_unary
        )
        try:
            request = self._requests() if handler.request_streaming else await self.read()
            if request is grpc.aio.EOF:
                raise InvalidRequest("the call holds no message")
            outcome = behaviour(request, self)
            del request
            if not handler.response_streaming:
                reply = await outcome
                if self._code is Code.OK:
                    self._send(reply)
            else:
                async with asyncio.timeout(self.time_remaining()):
                    if inspect.isasyncgen(outcome):
                        async for reply in outcome:
                            await self.write(reply)
                    else:
                        await outcome
        except _Aborted:
            pass
        except TimeoutError:
            self._code, self._details = Code.DEADLINE_EXCEEDED, "the deadline has passed"
        except ServingError as error:
            self.fail(error)
            return
        except Exception:
            log.exception("a gRPC call failed")
            self._code, self._details = Code.INTERNAL, "internal error; the server's log has the details"
        self._finish()

    def _send(self, message: Any) -> None:
        body = self._handler.response_serializer(message) if self._handler.response_serializer else message
        self._wire.send(self, _framed([body]))

    def _finish(self) -> None:
        trailers = [_STATUS_FIELDS[self._code]]
        if self._details:
            trailers.append((b"grpc-message", quote(self._details, _PRINTABLE + b" ").strip().encode()))
        trailers += [(key.encode(), value.encode()) for key, value in self._trailing]
        self._wire.finish(self, trailers)

    async def _requests(self) -> AsyncIterator[Any]:
        while (request := await self.read()) is not grpc.aio.EOF:
            yield request

    async def _inflate(self, body: Bytes) -> Bytes:
        encoding = self._headers.get(b"grpc-encoding")
        if encoding not in (b"gzip", b"deflate"):
            await self.abort(
                Code.UNIMPLEMENTED, "a message must be compressed with gzip or deflate, or not at all"
            )
        outcome: asyncio.Future[Bytes | ServingError] = asyncio.get_running_loop().create_future()

        def settle(result: Bytes | ServingError) -> None:
            if not outcome.done():
                outcome.set_result(result)

        self._bodies.inflate(body, settle, settle, is_gzip=encoding == b"gzip")
        if isinstance(result := await outcome, ServingError):
            raise type(result)(*result.args)
        return result

    # As in grpcio

    async def read(self) -> Any:
        while not self.reader.complete:
            if self.has_all_input:
                if self.reader.is_midway:
                    raise InvalidRequest("the last message is cut short")
                return grpc.aio.EOF
            self._has_input = asyncio.get_running_loop().create_future()
            await self._has_input
        body, is_compressed = self.reader.complete.popleft()
        if self.unacknowledged and not self.reader.complete:
            self._wire.consumed(self)
        if is_compressed:
            body = await self._inflate(body)
        parse = self._handler.request_deserializer
        return parse(bytes(body)) if parse else body

    async def write(self, message: Any) -> None:
        self._send(message)
        await self._wire.drain(self)

    async def abort(self, code: Code, details: str = "") -> NoReturn:
        self._code, self._details = code, details
        raise _Aborted

    def peer(self) -> str:
        return f"ipv6:[{self._wire.peer}]:0"  # only its address is ever read

    def code(self) -> Code | None:
        return None if self._code is Code.OK else self._code

    def details(self) -> str:
        return self._details

    def trailing_metadata(self) -> Sequence[tuple[str, str]]:
        return self._trailing

    def set_code(self, code: Code) -> None:
        self._code = code

    def set_details(self, details: str) -> None:
        self._details = details

    def set_trailing_metadata(self, metadata: Sequence[tuple[str, str]]) -> None:
        self._trailing = metadata

    def invocation_metadata(self) -> list[tuple[str, str]]:
        """Without the binary entries, which no dialect reads."""
        return [
            (name.decode(), value.decode(errors="replace"))
            for name, value in self._headers.items()
            if not (
                name.startswith((b":", b"grpc-"))
                or name.endswith(b"-bin")
                or name in (b"te", b"content-type")
            )
        ]

    def time_remaining(self) -> float | None:
        text = self._headers.get(b"grpc-timeout")
        if text is None or (found := _TIMEOUT.fullmatch(text)) is None:
            return None
        return max(0.0, int(found[1]) * _SECONDS[found[2]] - (time.monotonic() - self._arrived))
