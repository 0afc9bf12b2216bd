"""The JSON of the calls that manage a server."""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct, field
from tritonclient.grpc import service_pb2 as pb

from serving.core.dialect import HttpExchange
from serving.core.errors import TooLarge
from serving.core.offload import INLINE_BYTES
from serving.dialects.triton.config_json import config_to_dict
from serving.dialects.triton.questions import Load, Unload
from serving.dialects.triton.wire.control import Control
from serving.dialects.triton.wire.json_codec import parse_json
from serving.dialects.triton.wire.replies import converted

T = TypeVar("T")

_Size = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class _IndexBody(Struct):
    ready: bool = False


class _ModelBody(Struct):
    parameters: dict[str, str | _Integer | bool] = field(default_factory=dict)


class _RegionBody(Struct):
    key: str
    byte_size: _Size
    offset: _Size = 0


async def _read(exchange: HttpExchange, kind: type[T], may_be_large: bool = False) -> T:
    body = exchange.body if len(exchange.body) and exchange.method == b"POST" else b"{}"
    if len(body) > INLINE_BYTES and not may_be_large:
        raise TooLarge(f"this call's body may take {INLINE_BYTES} bytes at most")
    return await converted(len(body), lambda: parse_json(body, msgspec.json.Decoder(kind).decode))


class HttpControl:
    """Each method takes the parts of its path, and returns its reply's JSON, if it has any."""

    def __init__(self, control: Control) -> None:
        self._control = control

    async def index(self, exchange: HttpExchange) -> object:
        return await self._control.index((await _read(exchange, _IndexBody)).ready)

    async def load(self, name: str, exchange: HttpExchange) -> None:
        body = await _read(exchange, _ModelBody, may_be_large=True)
        await self._control.manager.ask(Load(name, {**body.parameters}))

    async def unload(self, name: str, exchange: HttpExchange) -> None:
        await self._control.manager.ask(Unload(name, {**(await _read(exchange, _ModelBody)).parameters}))

    async def regions(self, name: str, _: HttpExchange) -> object:
        answer = await self._control.SystemSharedMemoryStatus(pb.SystemSharedMemoryStatusRequest(name=name))
        return list(config_to_dict(answer)["regions"].values())

    async def register(self, name: str, exchange: HttpExchange) -> None:
        fields = msgspec.structs.asdict(await _read(exchange, _RegionBody))
        await self._control.SystemSharedMemoryRegister(
            pb.SystemSharedMemoryRegisterRequest(name=name, **fields)
        )

    async def unregister(self, name: str, _: HttpExchange) -> None:
        await self._control.SystemSharedMemoryUnregister(pb.SystemSharedMemoryUnregisterRequest(name=name))

    async def cuda_regions(self, name: str, _: HttpExchange) -> object:
        await self._control.CudaSharedMemoryStatus(pb.CudaSharedMemoryStatusRequest(name=name))
        return []

    async def cuda_register(self, _name: str, _: HttpExchange) -> None:
        await self._control.CudaSharedMemoryRegister(None)

    async def cuda_unregister(self, _name: str, _: HttpExchange) -> None:
        await self._control.CudaSharedMemoryUnregister(None)

    async def log_settings(self, exchange: HttpExchange) -> object:
        return self._control.log_settings(await _read(exchange, dict[str, Any]))

    async def trace_settings(self, name: str, exchange: HttpExchange) -> object:
        given = await _read(exchange, dict[str, Any])
        changes = {key: [value] if isinstance(value, str) else value for key, value in given.items()}
        settings = self._control.trace_settings(name, changes)
        return {key: values if key == "trace_level" else values[0] for key, values in settings.items()}
