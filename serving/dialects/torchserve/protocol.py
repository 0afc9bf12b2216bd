"""Which API each listener offers. A role is its APIs, joined by "+"."""

from collections.abc import Callable
from functools import partial
from urllib.parse import unquote

from serving.core.dialect import Backend, Endpoints, HttpExchange
from serving.core.errors import ServingError
from serving.dialects.torchserve.front import Front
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
_HEALTH_PATHS = (b"/v2/health/live", b"/v2/health/ready")  # the gateway's own

_fronts: dict[Backend, Front] = {}  # one for all of a gateway's roles


def endpoints(backend: Backend, role: str) -> Endpoints:
    front = _fronts.get(backend) or _fronts.setdefault(backend, Front(backend))
    if role == "grpc_management":
        return Endpoints(grpc=management_services(front))
    if role == "grpc_inference":
        open_inference = open_inference_services(front) if front.properties.ts_open_inference_protocol else {}
        return Endpoints(grpc={**inference_services(front), **open_inference})
    return Endpoints(find_http=partial(_find, Rest(front), role.split("+")))


def _find(rest: Rest, apis: list[str], path: bytes) -> Endpoint | None:
    if path in _HEALTH_PATHS:
        return None
    segments = unquote(path.decode(errors="replace")).split("/")[1:]
    for api in apis:
        key_kind = None if api == "metrics" else "API" if segments == ["token"] else api
        try:
            return Endpoint(rest, key_kind, _ACTIONS[api](rest, segments))
        except ServingError as error:
            refusal = type(error), error.args
            if not error.code.startswith("404"):
                break

    def refuse(exchange: HttpExchange) -> None:
        raise refusal[0](*refusal[1])

    return Endpoint(rest, key_kind, refuse)
