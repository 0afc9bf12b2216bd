"""A port's gRPC methods, behind the gate. A call is judged by its metadata, before any message is read."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from serving.core.access import Headers, OwnCheck, Right
from serving.core.dialect import Endpoints
from serving.core.errors import Forbidden, ServingError
from serving.gateway import grpc_health
from serving.gateway.gate import Gate
from serving.gateway.grpc_uploads import Handler, with_one_message
from serving.gateway.observing import Observer


class _Method(NamedTuple):
    handler: Handler
    right: Right
    require: Callable[[Headers], None] | None
    unread: Handler | None  # how a probe answers a stranger


class GrpcMethods:
    """The dialects' services, health and reflection, for either transport."""

    def __init__(
        self, offers: Sequence[Endpoints], observer: Observer, gate: Gate, adapt: Callable[[Handler], Handler]
    ) -> None:
        names = [name for offer in offers for name in offer.grpc]
        self.health = grpc_health.GrpcHealth(names)
        own = [
            Endpoints(grpc={grpc_health.SERVICE_NAME: self.health.methods()}, right=lambda _: "probe"),
            _reflection([*names, grpc_health.SERVICE_NAME, reflection.SERVICE_NAME]),
        ]
        own_check, self._status = offers[0].own_check, offers[0].grpc_refusal or _usual_refusal
        self.reads_metadata = bool(gate.has_tokens or own_check)
        self._observer = observer
        self._require_token = gate.check_for("predict", OwnCheck())
        self._methods: dict[bytes, _Method] = {}
        for offer in (*map(observer.endpoints, offers), *own):
            for service, methods in offer.grpc.items():
                for name, handler in methods.items():
                    path = f"/{service}/{name}".encode()
                    right = offer.right(path)
                    require = gate.check_for(right, own_check(path) if own_check else OwnCheck())
                    unread = _unread(handler) if right in ("probe", "open") else None
                    self._methods[path] = _Method(adapt(handler), right, require, unread)

    def find(self, path: bytes, headers: Headers) -> Handler | None:
        method = self._methods.get(path)
        if method is None:
            return None
        try:
            if method.require:
                method.require(headers)
        except ServingError as error:
            return self._observer.method(path.decode(), method.right, _refusing(*self._status(error)))
        return method.unread if method.unread and self._is_stranger(headers) else method.handler

    def _is_stranger(self, headers: Headers) -> bool:
        try:
            if self._require_token:
                self._require_token(headers)
        except ServingError:
            return True
        return False


def _reflection(names: list[str]) -> Endpoints:
    handler = grpc.stream_stream_rpc_method_handler(
        reflection.aio.ReflectionServicer(names).ServerReflectionInfo,
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    return Endpoints(
        grpc={reflection.SERVICE_NAME: {"ServerReflectionInfo": handler}}, right=lambda _: "predict"
    )


def _usual_refusal(error: ServingError) -> tuple[grpc.StatusCode, str]:
    is_known = isinstance(error, Forbidden)
    return grpc.StatusCode.PERMISSION_DENIED if is_known else grpc.StatusCode.UNAUTHENTICATED, str(error)


def _refusing(code: grpc.StatusCode, details: str) -> Handler:
    async def refuse(_: object, context: Any) -> None:
        context.set_code(code)
        context.set_details(details)

    return grpc.stream_stream_rpc_method_handler(refuse)


def _unread(handler: Handler) -> Handler:
    """Answers as if the message were empty. grpcio would gather all of it, however large."""
    if handler.response_streaming:
        # While it lasted, it would hold a window of unread data. On this status, channels skip the check.
        return _refusing(grpc.StatusCode.UNIMPLEMENTED, "Watch needs a token; Check needs none")

    async def nothing(_: object) -> object:
        return handler.request_deserializer(b"") if handler.request_deserializer else b""

    return with_one_message(handler, nothing)
