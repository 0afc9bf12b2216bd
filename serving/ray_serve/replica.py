"""What Ray runs: one monitor, one server, and the relays to it."""

import asyncio
import os

from starlette.requests import Request
from starlette.responses import Response

from monitor.cli import OLDER_RELEASE_STAYS
from serving.ray_serve import launch
from serving.ray_serve.child import Child
from serving.ray_serve.grpc_relay import GrpcRelay
from serving.ray_serve.http_relay import HttpRelay
from serving.ray_serve.settings import Settings
from serving.ray_serve.slot import Slot

_READY_POLL_SECONDS = 0.1


class Replica(GrpcRelay):
    async def __init__(self, settings: Settings) -> None:  # type: ignore[misc]  # Ray awaits it
        """Ray sends no request until this returns."""
        self._children: list[Child] = []
        self._watch: asyncio.Task[None] | None = None
        ports = launch.free_ports()
        self._http = HttpRelay(ports.http)
        self.connect(ports.grpc)
        self._slot = Slot(settings.content_key, ports.http)
        following = launch.monitor_arguments(settings, self._slot.models)
        first = await self._start([*following, "--once"], {})
        if await first.ended not in (0, OLDER_RELEASE_STAYS):
            raise first.failure()
        self._monitor = await self._start(following, {})
        self._server = await self._start(
            launch.server_arguments(settings, self._slot.models, ports),
            launch.server_variables(settings, self._slot.folder, ports),
        )
        while not await self._http.passes("ready"):
            await asyncio.wait([self._server.ended], timeout=_READY_POLL_SECONDS)
            if self._server.ended.done():
                raise self._server.failure()
        self._watch = asyncio.create_task(self._end_with_server())

    async def __call__(self, request: Request) -> Response:
        return await self._http.forward(request)

    async def check_health(self) -> None:
        """Not readiness: the server replaces its own workers, and sooner than Ray would a replica."""
        if self._monitor.ended.done():
            raise self._monitor.failure()
        if not await self._http.passes("live"):
            raise RuntimeError("the server does not answer")

    async def __del__(self) -> None:
        """Ray awaits it, once the replica's requests have finished."""
        if self._watch:
            self._watch.cancel()
        await self.channel.close()
        await self._http.close()
        await asyncio.gather(*(child.stop() for child in self._children))

    async def _start(self, arguments: list[str], variables: dict[str, str]) -> Child:
        variables = {**variables, "XDG_STATE_HOME": str(self._slot.state_home)}
        self._children.append(await Child.start(arguments, self._slot.folder, variables))
        return self._children[-1]

    async def _end_with_server(self) -> None:
        """Ray routes around a dead replica at once, but around a sick one only after three checks."""
        await asyncio.wait([self._server.ended])
        os._exit(1)
