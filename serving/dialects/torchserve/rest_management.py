"""The management and metrics APIs over HTTP."""

import contextlib
from functools import partial
from typing import Any, TypeVar
from urllib.parse import parse_qs

import msgspec

from serving.core.dialect import HttpExchange
from serving.core.errors import InvalidRequest
from serving.dialects.torchserve import messages, openapi
from serving.dialects.torchserve.errors import no_such_route, wrong_method
from serving.dialects.torchserve.management import manage
from serving.dialects.torchserve.messages import Answer, Question
from serving.dialects.torchserve.rest import Action, Rest, query_of

Q = TypeVar("Q", bound=Question)

_PROMETHEUS = b"content-type: text/plain; version=0.0.4; charset=utf-8\r\n"
_NUMBERS = (int, int | None)


def management_action(rest: Rest, segments: list[str]) -> Action:
    """Raises `ServingError` if the path is not this API's."""
    by_method: dict[bytes, type[Question]]
    match segments:
        case [] | ["api-description"]:
            return partial(openapi.send, rest, openapi.MANAGEMENT, bool(segments))
        case ["workflows"]:
            by_method = {b"GET": messages.ListWorkflows, b"POST": messages.RegisterWorkflow}
        case ["workflows", _]:
            by_method = {b"GET": messages.DescribeWorkflow, b"DELETE": messages.UnregisterWorkflow}
        case ["v1", "models", model]:
            return lambda exchange: rest.send_later(exchange, _readiness(rest, model.partition(":")[0]))
        case ["token"] if rest.front.needs_keys:
            by_method = {b"GET": messages.RenewKey}
        case ["models"]:
            by_method = {b"GET": messages.List, b"POST": messages.Register}
        case ["models", _] | ["models", _, _]:
            by_method = {b"GET": messages.Describe, b"PUT": messages.Scale, b"DELETE": messages.Unregister}
        case ["models", _, _, "set-default"]:
            by_method = {b"PUT": messages.SetDefault}
        case _:
            raise no_such_route()
    names = ("workflow_name",) if segments[0] == "workflows" else ("model_name", "model_version")
    return partial(_manage, rest, by_method, dict(zip(names, segments[1:], strict=False)))


def metrics_action(rest: Rest, segments: list[str]) -> Action:
    if segments != ["metrics"]:
        raise no_such_route()
    return lambda exchange: rest.send_later(exchange, _scrape(rest, exchange.url), _PROMETHEUS)


def _manage(
    rest: Rest, by_method: dict[bytes, type[Question]], named: dict[str, str], exchange: HttpExchange
) -> None:
    if exchange.method == b"OPTIONS" and named:
        openapi.send(rest, openapi.MANAGEMENT, True, exchange)
        return
    if (kind := by_method.get(exchange.method)) is None:
        raise wrong_method()
    given: dict[str, Any] = query_of(exchange)
    is_json = exchange.headers.get(b"content-type", b"").lower().startswith(b"application/json")
    if exchange.method == b"POST" and is_json and exchange.body:
        try:
            given |= msgspec.json.decode(exchange.body, type=dict[str, str | int | bool | None])
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InvalidRequest(f"The body is not a JSON object of parameters: {error}") from None
    rest.send_later(exchange, manage(rest.front, _read_call(kind, given | named)))


def _read_call(kind: type[Q], given: dict[str, Any]) -> Q:
    """As in TorchServe, a number that is none gives way to its default, and all but "true" is false."""
    values: dict[str, object] = {}
    for field in msgspec.structs.fields(kind):
        if given.get(field.name) is None:
            continue
        text = str(given[field.name])
        if field.type in _NUMBERS:
            with contextlib.suppress(ValueError):
                if 0 <= int(text) < 2**31:
                    values[field.name] = int(text)
        else:
            values[field.name] = text.lower() == "true" if field.type is bool else text
    try:
        return msgspec.convert(values, kind)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"A parameter is wrong: {error}") from None


async def _readiness(rest: Rest, model: str) -> Answer:
    await rest.front.ask(messages.Describe(model))
    return Answer({"name": model, "ready": rest.front.backend.has_worker(model, "")})


async def _scrape(rest: Rest, url: bytes) -> Answer:
    await rest.front.send_tally()
    names = parse_qs(url.partition(b"?")[2].decode(errors="replace")).get("name[]", [])
    return await rest.front.ask(messages.Scrape(names))
