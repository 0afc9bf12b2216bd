"""gRPC's health service. The library's own never ends a Watch, so one watcher would hold up a shutdown."""

import asyncio
from collections.abc import AsyncIterator, Collection
from typing import Any

import grpc
from grpc_health.v1 import health_pb2

SERVICE_NAME: str = health_pb2.DESCRIPTOR.services_by_name["Health"].full_name

_Response = health_pb2.HealthCheckResponse


class GrpcHealth:
    def __init__(self, services: Collection[str]) -> None:
        self._services = {"", *services}
        self._ready = False
        self._stopping = False
        self._changed = asyncio.Event()

    def methods(self) -> dict[str, "grpc.RpcMethodHandler[Any, Any]"]:
        asked, told = health_pb2.HealthCheckRequest.FromString, _Response.SerializeToString
        return {
            "Check": grpc.unary_unary_rpc_method_handler(self.Check, asked, told),
            "Watch": grpc.unary_stream_rpc_method_handler(self.Watch, asked, told),
            "List": grpc.unary_unary_rpc_method_handler(
                self.List, response_serializer=health_pb2.HealthListResponse.SerializeToString
            ),
        }

    def report(self, ready: bool, stopping: bool = False) -> None:
        self._ready = ready
        self._stopping |= stopping
        self._changed.set()
        self._changed = asyncio.Event()

    async def Check(self, request: Any, context: "grpc.aio.ServicerContext[Any, Any]") -> Any:
        if request.service not in self._services:
            await context.abort(grpc.StatusCode.NOT_FOUND, "there is no such service")
        return _Response(status=self._status(request.service))

    async def Watch(self, request: Any, context: "grpc.aio.ServicerContext[Any, Any]") -> AsyncIterator[Any]:
        told = None
        while True:
            if (status := self._status(request.service)) != told:
                told = status
                yield _Response(status=status)
            elif self._stopping:
                return
            else:
                await self._changed.wait()

    async def List(self, request: Any, context: "grpc.aio.ServicerContext[Any, Any]") -> Any:
        statuses = {service: _Response(status=self._status(service)) for service in self._services}
        return health_pb2.HealthListResponse(statuses=statuses)

    def _status(self, service: str) -> Any:
        if service not in self._services:
            return _Response.SERVICE_UNKNOWN
        return _Response.SERVING if self._ready else _Response.NOT_SERVING
