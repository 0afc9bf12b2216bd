"""Puts request ids, the access log and traces around a dialect's endpoints, and ours on its metrics port."""

import asyncio
import contextlib
import time
from dataclasses import replace
from typing import cast

from serving.core.access import Right
from serving.core.config import ServerConfig
from serving.core.dialect import Backend, Endpoints, Framing, HttpEndpoint
from serving.core.observation import METRICS_ROLE
from serving.core.request import Predictor
from serving.gateway.grpc_uploads import Handler
from serving.gateway.visited_http import VisitedEndpoint
from serving.gateway.visited_rpc import RecordedFraming, visited_method
from serving.gateway.visits import Record, WatchedPredictor

_FLUSH_SECONDS = 2.0
_UNWATCHED = ("probe", "open")  # the rights of health checks and scrapes, which would drown the rest


class Observer:
    def __init__(self, config: ServerConfig) -> None:
        settings = self._settings = config.observation
        self._tracer = None
        if settings.trace_endpoint is not None:
            from serving.gateway.tracing import Tracer  # an extra, and slow to import

            self._tracer = Tracer(settings.trace_endpoint, settings.trace_share)
        self._new_record = self._record if settings.access_log or self._tracer else None

    def predictor(self, inner: Predictor) -> Predictor:
        return WatchedPredictor(inner) if self._settings.request_ids else inner

    def offers(self, offers: list[Endpoints], role: str, backend: Backend) -> list[Endpoints]:
        if role != METRICS_ROLE:
            return offers
        from serving.gateway.metrics_port import metrics_endpoints  # other servers are spared its imports

        http = {**offers[0].http, **metrics_endpoints(backend)}
        return [replace(offers[0], http=http, right=lambda _: "open"), *offers[1:]]

    def endpoints(self, offer: Endpoints) -> Endpoints:
        if not self._settings.request_ids:
            return offer
        new_record = self._new_record

        def find(path: bytes) -> HttpEndpoint | None:
            found = offer.http.get(path) or (offer.find_http(path) if offer.find_http else None)
            return (
                VisitedEndpoint(found, new_record) if found and offer.right(path) not in _UNWATCHED else found
            )

        services = {service: dict(methods) for service, methods in offer.grpc.items()}
        for service, methods in services.items():
            for name, handler in methods.items():
                path = f"/{service}/{name}"
                methods[name] = self.method(path, offer.right(path.encode()), handler)
        framings = [
            cast(Framing, RecordedFraming(each, new_record)) if new_record else each
            for each in offer.framings
        ]
        return replace(offer, http={}, find_http=find, grpc=services, framings=framings)

    def method(self, path: str, right: Right, handler: Handler) -> Handler:
        is_watched = self._settings.request_ids and right not in _UNWATCHED
        return visited_method(path, handler, self._new_record) if is_watched else handler

    async def close(self) -> None:
        if self._tracer is not None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.to_thread(self._tracer.flush), _FLUSH_SECONDS)

    def _record(self, protocol: str, call: str, peer: str, carrier: dict[str, str]) -> Record:
        return Record(self._settings.access_log, self._tracer, protocol, call, peer, carrier, time.time_ns())
