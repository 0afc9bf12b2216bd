"""Which API each listener offers. A role is its APIs, joined by "+"."""

from collections.abc import Callable
from functools import partial
from urllib.parse import unquote

from serving.core.access import OwnCheck, Right
from serving.core.dialect import Backend, Endpoints, HttpExchange
from serving.core.errors import ServingError
from serving.dialects.torchserve.front import Front
from serving.dialects.torchserve.grpc_calls import Methods
from serving.dialects.torchserve.grpc_inference import inference_services
from serving.dialects.torchserve.grpc_management import management_services
from serving.dialects.torchserve.open_inference import open_inference_services
from serving.dialects.torchserve.rest import Action, Endpoint, Rest
from serving.dialects.torchserve.rest_inference import inference_action
from serving.dialects.torchserve.rest_management import management_action, metrics_action

_ACTIONS: dict[str, Callable[[Rest, list[str]], Action]] = {
    "inference": inference_action,
    "management": management_action,
    "metrics": metrics_action,
}
_RIGHTS: dict[str, Right] = {"inference": "predict", "management": "manage", "metrics": "open"}
_GRPC_PROBES = (b"/Ping", b"/ServerLive", b"/ServerReady")
_HEALTH_PATHS = (b"/v2/health/live", b"/v2/health/ready")  # the gateway's own

_fronts: dict[Backend, Front] = {}  # one for all of a gateway's roles


def endpoints(backend: Backend, role: str) -> Endpoints:
    front = _fronts.get(backend) or _fronts.setdefault(backend, Front(backend))
    if role.startswith("grpc_"):
        return _grpc_endpoints(front, role.removeprefix("grpc_"))
    route = partial(_route, rest := Rest(front), role.split("+"))
    skips_preflights = bool(front.properties.cors_allowed_origin)

    def own_check(path: bytes) -> OwnCheck:
        if path in _HEALTH_PATHS:
            return OwnCheck()
        api, segments, _ = route(path)
        needs_key = front.needs_keys and api != "metrics"
        require = partial(front.require_key, "API" if segments == ["token"] else api) if needs_key else None
        return OwnCheck(require, skips_preflights)

    def right(path: bytes) -> Right:
        api, segments, _ = route(path)
        return "probe" if api == "inference" and segments[:1] == ["ping"] else _RIGHTS[api]

    return Endpoints(
        find_http=lambda path: None if path in _HEALTH_PATHS else Endpoint(rest, route(path)[2]),
        right=right,
        own_check=own_check if front.needs_keys or backend.config.security.has_tokens else None,
    )


def _grpc_endpoints(front: Front, api: str) -> Endpoints:
    services = management_services(front) if api == "management" else inference_services(front)
    if api == "inference" and front.properties.ts_open_inference_protocol:
        services = {**services, **open_inference_services(front)}

    def own_check(path: bytes) -> OwnCheck:
        is_own = path.decode().rpartition("/")[0][1:] in services  # and not health or reflection
        return OwnCheck(partial(front.require_key, api) if is_own else None)

    return Endpoints(
        grpc=services,
        right=lambda path: "probe" if path.endswith(_GRPC_PROBES) else _RIGHTS[api],
        own_check=own_check if front.needs_keys else None,
        grpc_refusal=Methods(front, api).status,
    )


def _route(rest: Rest, apis: list[str], path: bytes) -> tuple[str, list[str], Action]:
    """The API that has this path, or else the last, with the path's segments and what answers it."""
    segments = unquote(path.decode(errors="replace")).split("/")[1:]
    for api in apis:
        try:
            return api, segments, _ACTIONS[api](rest, segments)
        except ServingError as error:
            refusal = type(error), error.args
            if not error.code.startswith("404"):
                break

    def refuse(exchange: HttpExchange) -> None:
        raise refusal[0](*refusal[1])

    return api, segments, refuse
