"""Health, metadata and statistics, as protobuf messages. HTTP's JSON is made from the same answers."""

from typing import Any

from tritonclient.grpc import service_pb2 as pb

from serving.core.dialect import Backend
from serving.core.errors import InvalidRequest, quote
from serving.dialects.triton.wire.manager_link import ManagerLink
from serving.dialects.triton.wire.models import ONLY_VERSION, Models, datatype_of, shape_of
from serving.dialects.triton.wire.options import read_options
from serving.dialects.triton.wire.statistics import statistics_of, tallies

_VERSION = "2.51.0"  # of the Triton whose replies ours are compared with
_EXTENSIONS = (
    *("classification", "sequence", "schedule_policy", "model_configuration"),
    *("binary_tensor_data", "parameters", "statistics"),
)


class Service:
    """Each method has the name of its gRPC call, and raises `ServingError`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._manager = ManagerLink(backend)
        self._models = Models(backend)
        self._options = read_options(backend.config)

    @property
    def is_ready(self) -> bool:
        backend = self._backend
        if self._options.strict_readiness:
            return backend.ready and self._manager.is_healthy
        has_worker = any(backend.has_worker(model, "") for model in backend.labels())
        return backend.ready or (has_worker and not backend.is_leaving)

    async def ServerLive(self, _: Any) -> Any:
        return pb.ServerLiveResponse(live=True)

    async def ServerReady(self, _: Any) -> Any:
        return pb.ServerReadyResponse(ready=self.is_ready)

    async def ServerMetadata(self, _: Any) -> Any:
        extensions = list(_EXTENSIONS)
        if self._manager.exists:
            extensions += ["model_repository", "model_repository(unload_dependents)"]
        if self._options.allow_client_shm:
            extensions.append("system_shared_memory")
        return pb.ServerMetadataResponse(
            name=self._options.server_id, version=_VERSION, extensions=extensions
        )

    async def ModelReady(self, request: Any) -> Any:
        return pb.ModelReadyResponse(ready=self._models.is_ready(request.name, request.version))

    async def ModelMetadata(self, request: Any) -> Any:
        config = self._models.details(request.name, request.version).config

        def describe(tensors: Any) -> list[dict[str, object]]:
            return [
                {"name": tensor.name, "datatype": datatype_of(tensor), "shape": shape_of(config, tensor)}
                for tensor in tensors
            ]

        return pb.ModelMetadataResponse(
            name=request.name,
            versions=[self._models.label(request.version) or ONLY_VERSION]
            if request.version
            else self._models.versions(request.name),
            platform=config.platform or config.backend,
            inputs=describe(config.input),
            outputs=describe(config.output),
        )

    async def ModelConfig(self, request: Any) -> Any:
        response = pb.ModelConfigResponse(config=self._models.details(request.name, request.version).config)
        response.config.name = request.name
        return response

    async def ModelStatistics(self, request: Any) -> Any:
        version = request.version and (self._models.label(request.version) or ONLY_VERSION)
        wanted = [
            statistics_of(tally)
            for tally in tallies(await self._backend.overview())
            if request.name in ("", tally.model) and version in ("", tally.version)
        ]
        if request.name and not wanted:
            which = version and f" version {version}"
            raise InvalidRequest(f"requested model {quote(request.name)}{which} is not available")
        return pb.ModelStatisticsResponse(model_stats=wanted)
