"""Every call but inference, as protobuf messages. HTTP's JSON is made from the same answers."""

from typing import Any

from tritonclient.grpc import service_pb2 as pb

from serving.core.dialect import Backend
from serving.core.errors import InvalidRequest, quote
from serving.dialects.triton.wire.models import Models, datatype_of, shape_of
from serving.dialects.triton.wire.statistics import statistics_of, tallies

_VERSION = "2.51.0"  # of the Triton whose replies ours are compared with


class Service:
    """Each method has the name of its gRPC call, and raises `ServingError`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._models = Models(backend)

    async def ServerLive(self, _: Any) -> Any:
        return pb.ServerLiveResponse(live=True)

    async def ServerReady(self, _: Any) -> Any:
        return pb.ServerReadyResponse(ready=self._backend.ready)

    async def ServerMetadata(self, _: Any) -> Any:
        return pb.ServerMetadataResponse(name="triton", version=_VERSION, extensions=["statistics"])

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
            versions=[self._models.label(request.version) or request.version]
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
        if request.name and self._models.served_if_any(request.name, request.version) is None:
            raise InvalidRequest(f"requested model {quote(request.name)} is not available")
        wanted = [
            statistics_of(tally)
            for tally in tallies(await self._backend.overview())
            if request.name in ("", tally.model) and request.version.lstrip("0") in ("", tally.version)
        ]
        return pb.ModelStatisticsResponse(model_stats=wanted)
