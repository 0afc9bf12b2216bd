"""Bounds the memory and the time of gRPC messages that are still arriving.

grpcio gathers each message out of our sight, however many arrive at once, and Python cannot set its
resource quota. So the process's own size is watched instead.
"""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import grpc
import psutil

from serving.core.config import Limits
from serving.gateway.bodies import TOO_MUCH_AT_ONCE
from serving.gateway.grpc_groups import Groups

if TYPE_CHECKING:
    Handler: TypeAlias = grpc.RpcMethodHandler[Any, Any]
else:
    Handler = grpc.RpcMethodHandler

_Refusal = tuple[grpc.StatusCode, str]
_Reads = dict["asyncio.Task[Any]", _Refusal | None]  # oldest first

_CHECK_SECONDS = 0.025
_OVERLOADED = grpc.StatusCode.UNAVAILABLE, TOO_MUCH_AT_ONCE
_EMPTY = grpc.StatusCode.INVALID_ARGUMENT, "the call holds no message"


class Uploads:
    def __init__(self, limits: Limits, other_growth_bytes: int) -> None:
        self._limits = limits
        self._process = psutil.Process()
        self._size = self._private_bytes()
        self._max_size = self._size + limits.max_pending_bytes + other_growth_bytes
        self._loop = asyncio.get_running_loop()
        self._groups = Groups()
        self._calls: _Reads = {}
        self._streams: _Reads = {}
        # Were reading at the last check, as small calls never stay. With when each was first seen.
        self._slow: dict[asyncio.Task[Any], float] = {}
        self._watching = False

    def guard(self, handler: Handler) -> Handler:
        """On the wire a unary request is a stream of one, and a stream's read can be called off."""
        if not handler.request_streaming:
            return with_one_message(handler, self._read_in_group)
        behaviour = cast(Callable[[Any, Any], Any], handler.stream_stream)

        async def handle(_: object, context: Any) -> None:
            stream = _GuardedStream(context, self._read, self._streams)
            await _write_all(behaviour(stream, stream), context)

        return grpc.stream_stream_rpc_method_handler(
            handle, handler.request_deserializer, handler.response_serializer
        )

    async def _read_in_group(self, context: Any) -> Any:
        message = await self._read(context)
        if (turn := self._groups.join()) is not None:
            await turn
        return message

    async def _read(self, context: Any, reads: _Reads | None = None) -> Any:
        """A refused read gives the call its status, and looks like the end of the messages."""
        task, reads = (
            cast("asyncio.Task[Any]", asyncio.current_task()),
            self._calls if reads is None else reads,
        )
        reads[task] = None
        if not self._watching:
            self._watching = True
            self._loop.call_later(_CHECK_SECONDS, self._check)
        try:
            return await context.read()
        except asyncio.CancelledError:
            if (refusal := reads[task]) is None or task.uncancel():
                raise
            _fail(context, refusal)
            return grpc.aio.EOF
        finally:
            del reads[task]

    def _check(self) -> None:
        now, seconds = self._loop.time(), self._limits.upload_seconds
        slow = [task for task in self._slow if task in self._calls]
        if slow or self._streams:
            before, self._size = self._size, self._private_bytes()
            # Size alone proves nothing, since the allocator may keep what was freed.
            if self._size > max(before, self._max_size):
                _refuse(self._calls, slow[1:], _OVERLOADED)  # the oldest goes on, so that work gets done
            # A stream at rest cannot be told from one that uploads, so streams go last.
            if self._size > max(before, self._max_size + self._limits.max_body_bytes):
                _refuse(self._streams, list(self._streams)[1:], _OVERLOADED)
        if late := [task for task in slow if now - self._slow[task] > seconds]:
            reason = f"the message took over {seconds:g} s to arrive"
            _refuse(self._calls, late, (grpc.StatusCode.DEADLINE_EXCEEDED, reason))
        self._slow = {task: self._slow.get(task, now) for task in self._calls}
        self._watching = bool(self._calls or self._streams)
        if self._watching:
            self._loop.call_later(_CHECK_SECONDS, self._check)

    def _private_bytes(self) -> int:
        memory = self._process.memory_info()
        return memory.rss - memory.shared


class _GuardedStream:
    """Stands in for a stream's context, and for its iterator of messages."""

    def __init__(self, context: Any, read: Callable[[Any, _Reads], Awaitable[Any]], reads: _Reads) -> None:
        self.write = context.write
        self._context = context
        self._read = read
        self._reads = reads

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def read(self) -> Awaitable[Any]:
        return self._read(self._context, self._reads)

    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    async def __anext__(self) -> Any:
        if (message := await self.read()) is grpc.aio.EOF:
            raise StopAsyncIteration
        return message


def with_one_message(handler: Handler, read: Callable[[Any], Awaitable[Any]]) -> Handler:
    """A method with a unary request, which `read` takes from the call's context in grpcio's place."""
    behaviour = cast(Callable[[Any, Any], Any], handler.unary_unary or handler.unary_stream)
    streams = handler.response_streaming

    async def handle(_: object, context: Any) -> Any:
        if (message := await read(context)) is grpc.aio.EOF:
            if not context.code():
                _fail(context, _EMPTY)
            return None
        outcome = behaviour(message, context)
        return await (_write_all(outcome, context) if streams else outcome)

    make = grpc.stream_stream_rpc_method_handler if streams else grpc.stream_unary_rpc_method_handler
    return make(handle, handler.request_deserializer, handler.response_serializer)


async def _write_all(outcome: Any, context: Any) -> None:
    """A streaming method either yields its replies or writes them itself."""
    if inspect.isasyncgen(outcome):
        async for reply in outcome:
            await context.write(reply)
    else:
        await outcome


def _refuse(reads: _Reads, tasks: list["asyncio.Task[Any]"], refusal: _Refusal) -> None:
    for task in tasks:
        if reads[task] is None and task.cancel():
            reads[task] = refusal


def _fail(context: Any, refusal: _Refusal) -> None:
    context.set_code(refusal[0])
    context.set_details(refusal[1])
