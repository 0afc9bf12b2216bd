"""The paths under /v2, and their JSON."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import unquote

import orjson
from tritonclient.grpc import service_pb2 as pb

from serving.core.dialect import HttpEndpoint, HttpExchange
from serving.core.errors import NotFound
from serving.dialects.triton.config_json import config_to_dict
from serving.dialects.triton.wire.generate import generate, generate_stream
from serving.dialects.triton.wire.http_calls import AwaitedEndpoint, Handler
from serving.dialects.triton.wire.http_inference import InferEndpoint
from serving.dialects.triton.wire.inference import Inferences
from serving.dialects.triton.wire.service import Service
from serving.dialects.triton.wire.statuses import JSON_HEAD

_MODEL = r"/v2/models/([^/]+)(?:/versions/([0-9]+))?"


def respond(exchange: HttpExchange, content: object) -> None:
    exchange.respond(200, JSON_HEAD, [orjson.dumps(content)])


def _respond_if(exchange: HttpExchange, passes: bool) -> None:
    exchange.respond(200 if passes else 400, b"", [])


async def _no_route(_: HttpExchange) -> None:
    raise NotFound("Not Found")


class HttpRoutes:
    def __init__(self, service: Service, inferences: Inferences) -> None:
        self._service = service
        self._inferences = inferences
        self._routes: list[tuple[str, Callable[..., HttpEndpoint]]] = [
            (_MODEL + "/infer", partial(InferEndpoint, inferences)),
            (_MODEL + "/generate", partial(self._generating, generate)),
            (_MODEL + "/generate_stream", partial(self._generating, generate_stream)),
            ("/v2", _get(self._server_metadata)),
            ("/v2/health/live", _get(self._live)),
            ("/v2/health/ready", _get(self._ready)),
            ("/v2/models/stats()()", _get(self._statistics)),
            (_MODEL, _get(self._metadata)),
            (_MODEL + "/ready", _get(self._model_ready)),
            (_MODEL + "/config", _get(self._config)),
            (_MODEL + "/stats", _get(self._statistics)),
        ]

    def find(self, path: bytes) -> HttpEndpoint | None:
        text = path.decode(errors="replace")
        if not (text + "/").startswith("/v2/"):
            return None
        if text.startswith("/v2/health/") and not self._inferences.models.is_repository:
            return None  # the port's own dialect has its ways
        for pattern, endpoint in self._routes:
            if found := re.fullmatch(pattern, text):
                return endpoint(*map(unquote, found.groups("")))
        return AwaitedEndpoint(dict.fromkeys((b"GET", b"POST"), _no_route))

    def _generating(self, handler: Any, model: str, version: str) -> HttpEndpoint:
        return AwaitedEndpoint({b"POST": partial(handler, self._inferences, model=model, version=version)})

    async def _live(self, exchange: HttpExchange) -> None:
        _respond_if(exchange, (await self._service.ServerLive(None)).live)

    async def _ready(self, exchange: HttpExchange) -> None:
        _respond_if(exchange, (await self._service.ServerReady(None)).ready)

    async def _server_metadata(self, exchange: HttpExchange) -> None:
        respond(exchange, config_to_dict(await self._service.ServerMetadata(None)))

    async def _model_ready(self, name: str, version: str, exchange: HttpExchange) -> None:
        _respond_if(
            exchange, (await self._service.ModelReady(pb.ModelReadyRequest(name=name, version=version))).ready
        )

    async def _metadata(self, name: str, version: str, exchange: HttpExchange) -> None:
        answer = await self._service.ModelMetadata(pb.ModelMetadataRequest(name=name, version=version))
        respond(exchange, config_to_dict(answer))

    async def _config(self, name: str, version: str, exchange: HttpExchange) -> None:
        answer = await self._service.ModelConfig(pb.ModelConfigRequest(name=name, version=version))
        respond(exchange, config_to_dict(answer.config))

    async def _statistics(self, name: str, version: str, exchange: HttpExchange) -> None:
        answer = await self._service.ModelStatistics(pb.ModelStatisticsRequest(name=name, version=version))
        respond(exchange, config_to_dict(answer))


def _route(methods: tuple[bytes, ...], handler: Callable[..., Any]) -> Callable[..., HttpEndpoint]:
    def endpoint(*parts: str) -> HttpEndpoint:
        bound: Handler = partial(handler, *parts)
        return AwaitedEndpoint(dict.fromkeys(methods, bound))

    return endpoint


_get = partial(_route, (b"GET",))
_post = partial(_route, (b"POST",))
