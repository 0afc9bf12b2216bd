"""The paths under /v2."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any
from urllib.parse import unquote

import msgspec
from tritonclient.grpc import service_pb2 as pb

from serving.core.dialect import HttpEndpoint, HttpExchange
from serving.core.errors import InvalidRequest, NotFound
from serving.dialects.triton.config_json import config_to_dict
from serving.dialects.triton.wire.bundles import Bundles
from serving.dialects.triton.wire.control import Control
from serving.dialects.triton.wire.generate import generate, generate_stream
from serving.dialects.triton.wire.http_calls import AwaitedEndpoint
from serving.dialects.triton.wire.http_control import HttpControl
from serving.dialects.triton.wire.http_inference import InferEndpoint
from serving.dialects.triton.wire.service import Service
from serving.dialects.triton.wire.statuses import JSON_HEAD

_Maker = Callable[..., HttpEndpoint]  # from the groups of a path's pattern

_MODEL = "/v2/models/([^/]+)(?:/versions/([0-9]+))?"
_REGION = "(?:/region/([^/]+))?"
_GET, _POST = b"GET", b"POST"


class HttpRoutes:
    def __init__(self, service: Service, control: Control, bundles: Bundles) -> None:
        self._service = service
        self._inferences = bundles.inferences
        calls = HttpControl(control)
        self._routes: dict[str, _Maker] = {
            _MODEL + "/infer": partial(InferEndpoint, bundles),
            _MODEL + "/generate": partial(self._generating, generate),
            _MODEL + "/generate_stream": partial(self._generating, generate_stream),
            "/v2": _json(self._server_metadata, _GET),
            "/v2/health/(live|ready)": lambda check: AwaitedEndpoint({_GET: partial(self._health, check)}),
            "/v2/models/stats()()": _json(self._statistics, _GET),
            _MODEL: _json(self._metadata, _GET),
            _MODEL + "/ready": _json(self._model_ready, _GET),
            _MODEL + "/config": _json(self._config, _GET),
            _MODEL + "/stats": _json(self._statistics, _GET),
            "/v2/repository/index": _json(calls.index, _POST),
            "/v2/repository/models/([^/]+)/load": _json(calls.load, _POST),
            "/v2/repository/models/([^/]+)/unload": _json(calls.unload, _POST),
            f"/v2/systemsharedmemory{_REGION}/status": _json(calls.regions, _GET),
            f"/v2/systemsharedmemory{_REGION}/register": _json(calls.register, _POST),
            f"/v2/systemsharedmemory{_REGION}/unregister": _json(calls.unregister, _POST),
            f"/v2/cudasharedmemory{_REGION}/status": _json(calls.cuda_regions, _GET),
            f"/v2/cudasharedmemory{_REGION}/register": _json(calls.cuda_register, _POST),
            f"/v2/cudasharedmemory{_REGION}/unregister": _json(calls.cuda_unregister, _POST),
            "/v2/logging": _json(calls.log_settings, _GET, _POST),
            "/v2(?:/models/([^/]+))?/trace/setting": _json(calls.trace_settings, _GET, _POST),
        }

    def find(self, path: bytes) -> HttpEndpoint | None:
        text = path.decode(errors="replace")
        if not f"{text}/".startswith("/v2/"):
            return None
        if text.startswith("/v2/health/") and not self._inferences.models.is_repository:
            return None  # another dialect's clients expect the core's statuses
        for pattern, make in self._routes.items():
            if found := re.fullmatch(pattern, text):
                return make(*map(unquote, found.groups("")))
        return _json(_no_route, _GET, _POST)()

    def _generating(self, handler: Any, model: str, version: str) -> HttpEndpoint:
        return AwaitedEndpoint({_POST: partial(handler, self._inferences, model=model, version=version)})

    async def _health(self, check: str, exchange: HttpExchange) -> None:
        exchange.respond(200 if check == "live" or self._service.is_ready else 400, b"", [])

    async def _server_metadata(self, _: HttpExchange) -> object:
        return config_to_dict(await self._service.ServerMetadata(None))

    async def _model_ready(self, name: str, version: str, _: HttpExchange) -> None:
        if not self._inferences.models.is_ready(name, version):
            raise InvalidRequest("Model version not ready")

    async def _metadata(self, name: str, version: str, _: HttpExchange) -> object:
        return config_to_dict(
            await self._service.ModelMetadata(pb.ModelMetadataRequest(name=name, version=version))
        )

    async def _config(self, name: str, version: str, _: HttpExchange) -> object:
        answer = await self._service.ModelConfig(pb.ModelConfigRequest(name=name, version=version))
        return config_to_dict(answer.config)

    async def _statistics(self, name: str, version: str, _: HttpExchange) -> object:
        answer = await self._service.ModelStatistics(pb.ModelStatisticsRequest(name=name, version=version))
        return config_to_dict(answer)


async def _no_route(_: HttpExchange) -> None:
    raise NotFound("Not Found")


def _json(answer: Callable[..., Awaitable[object]], *methods: bytes) -> _Maker:
    async def handle(parts: tuple[str, ...], exchange: HttpExchange) -> None:
        content = await answer(*parts, exchange)
        exchange.respond(200, JSON_HEAD, [] if content is None else [msgspec.json.encode(content)])

    return lambda *parts: AwaitedEndpoint(dict.fromkeys(methods, partial(handle, parts)))
