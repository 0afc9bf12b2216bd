"""The calls that manage a server: its repository, shared memory, and log and trace settings."""

from collections.abc import Mapping
from typing import Any

from tritonclient.grpc import service_pb2 as pb

from serving.core.dialect import Backend
from serving.core.errors import InternalError, InvalidRequest, NotFound, quote
from serving.dialects.triton.questions import IndexEntry, Load, Unload
from serving.dialects.triton.shared_state import Register, Unregister, unknown_region
from serving.dialects.triton.wire.manager_link import ManagerLink
from serving.dialects.triton.wire.models import Models
from serving.dialects.triton.wire.options import read_options
from serving.dialects.triton.wire.protobuf_codec import read_parameters
from serving.dialects.triton.wire.statuses import unsupported

_TRACE_SETTINGS = {
    **{"trace_level": "OFF", "trace_rate": "1000", "trace_count": "-1"},
    **{"log_frequency": "0", "trace_file": "", "trace_mode": "triton"},
}
_MAX_FILE_NAME_BYTES = 255
_LOG_FIELDS = {bool: "bool_param", int: "uint32_param", str: "string_param"}


class Control:
    """Each capitalised method has the name of its gRPC call, and raises `ServingError`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.manager = ManagerLink(backend)
        self._models = Models(backend)
        self._options = read_options(backend.config)

    async def index(self, ready: bool) -> list[IndexEntry]:
        if self.manager.exists:
            return await self.manager.index(ready)
        return [
            IndexEntry(name, version, "READY" if is_ready else "LOADING")
            for name in self._backend.labels()
            for version in self._models.versions(name)
            if (is_ready := self._models.is_ready(name, version)) or not ready
        ]

    async def RepositoryIndex(self, request: Any) -> Any:
        _check_repository(request)
        models = [
            {"name": entry.name, "version": entry.version, "state": entry.state, "reason": entry.reason}
            for entry in await self.index(request.ready)
        ]
        return pb.RepositoryIndexResponse(models=models)

    async def RepositoryModelLoad(self, request: Any) -> Any:
        _check_repository(request)
        for key in request.parameters:
            if any(
                len(part) > _MAX_FILE_NAME_BYTES for part in key.removeprefix("file:").encode().split(b"/")
            ):
                # A client's mistake, but Triton's own example client insists on this status and these words.
                raise InternalError(
                    f"failed to poll from model repository: the name {quote(key)} is too long"
                )
        await self.manager.ask(Load(request.model_name, read_parameters(request.parameters)))
        return pb.RepositoryModelLoadResponse()

    async def RepositoryModelUnload(self, request: Any) -> Any:
        _check_repository(request)
        await self.manager.ask(Unload(request.model_name, read_parameters(request.parameters)))
        return pb.RepositoryModelUnloadResponse()

    async def SystemSharedMemoryStatus(self, request: Any) -> Any:
        regions = {
            name: {"name": name, "key": region.key, "offset": region.offset, "byte_size": region.byte_size}
            for name, region in self.manager.regions().items()
            if request.name in ("", name)
        }
        if request.name and not regions:
            raise unknown_region(request.name)
        return pb.SystemSharedMemoryStatusResponse(regions=regions)

    async def SystemSharedMemoryRegister(self, request: Any) -> Any:
        if not self._options.allow_client_shm:
            raise InvalidRequest(
                "client shared memory is disabled; `hotserve triton` has --allow-client-shm=true"
            )
        await self.manager.change_regions(
            Register(request.name, request.key, request.offset, request.byte_size)
        )
        return pb.SystemSharedMemoryRegisterResponse()

    async def SystemSharedMemoryUnregister(self, request: Any) -> Any:
        if self._options.allow_client_shm:
            await self.manager.change_regions(Unregister(request.name))
        return pb.SystemSharedMemoryUnregisterResponse()

    async def CudaSharedMemoryStatus(self, request: Any) -> Any:
        if request.name:
            raise NotFound(f"Unable to find cuda shared memory region: {quote(request.name)}")
        return pb.CudaSharedMemoryStatusResponse()

    async def CudaSharedMemoryRegister(self, _: Any) -> Any:
        raise unsupported("CUDA shared memory is not supported; use system shared memory")

    async def CudaSharedMemoryUnregister(self, _: Any) -> Any:
        return pb.CudaSharedMemoryUnregisterResponse()

    def log_settings(self, changes: Mapping[str, object]) -> dict[str, bool | int | str]:
        settings: dict[str, bool | int | str] = {
            **{"log_file": "", "log_info": True, "log_warning": True, "log_error": True},
            **{"log_verbose_level": self._options.log_verbose, "log_format": "default"},
        }
        _refuse_changes(settings, changes, "log settings are fixed when the server starts")
        return settings

    async def LogSettings(self, request: Any) -> Any:
        given = {key: value for key, value in request.settings.items() if value.ListFields()}
        settings = self.log_settings(read_parameters(given))
        return pb.LogSettingsResponse(
            settings={key: {_LOG_FIELDS[type(value)]: value} for key, value in settings.items()}
        )

    def trace_settings(self, model: str, changes: Mapping[str, object]) -> dict[str, list[str]]:
        if model:
            self._models.served(model, "")
        settings = {key: [value] for key, value in _TRACE_SETTINGS.items()}
        _refuse_changes(settings, changes, "tracing is not supported")
        return settings

    async def TraceSetting(self, request: Any) -> Any:
        changes = {key: setting.value[:] or None for key, setting in request.settings.items()}
        settings = self.trace_settings(request.model_name, changes)
        return pb.TraceSettingResponse(settings={key: {"value": value} for key, value in settings.items()})


def _check_repository(request: Any) -> None:
    if request.repository_name:
        raise unsupported("'repository_name' is not supported: all repositories are taken as one")


def _refuse_changes(settings: Mapping[str, object], changes: Mapping[str, object], reason: str) -> None:
    """None asks for the default, which is what every setting has."""
    for key, value in changes.items():
        if value is not None and value != settings.get(key):
            raise unsupported(f"{quote(key)} cannot be changed: {reason}")
