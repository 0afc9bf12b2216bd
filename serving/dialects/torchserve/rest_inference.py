"""The inference API over HTTP."""

from functools import partial

from serving.core.dialect import VERSION_HEADER, HttpExchange
from serving.core.errors import InvalidRequest, ServingError
from serving.core.offload import convert
from serving.core.request import Response
from serving.dialects.torchserve import openapi
from serving.dialects.torchserve.errors import no_such_route
from serving.dialects.torchserve.forms import form_effort, is_form, read_form, read_query
from serving.dialects.torchserve.messages import STATUS, WORKFLOWS, Answer, Describe, Headers, Input
from serving.dialects.torchserve.open_inference import server_metadata
from serving.dialects.torchserve.prediction import Prediction
from serving.dialects.torchserve.rest import Action, Rest

_VERSION_LINE = VERSION_HEADER.encode() + b": %b\r\n"


class _HttpPrediction(Prediction):
    __slots__ = ("_exchange", "_is_streaming", "_rest")

    def __init__(self, rest: Rest, exchange: HttpExchange) -> None:
        super().__init__(rest.front)
        self._rest = rest
        self._exchange = exchange
        self._is_streaming = False

    def _chunk(self, response: Response) -> None:
        if not self._is_streaming:
            self._is_streaming = True
            status, head = self._status_and_head(response)
            self._front.count_status(status)
            self._exchange.begin_stream(status, head + self._rest.head(self.id))
        self._exchange.stream(response.payload or b"")

    def _answer(self, response: Response) -> None:
        if self._is_streaming:
            self._exchange.stream(response.payload or b"")
            self._exchange.end_stream()
        else:
            status, head = self._status_and_head(response)
            body = b"" if status in (204, 304) else response.payload or b""
            self._rest.send(self._exchange, status, head, body, self.id)

    def _fail(self, error: ServingError) -> None:
        if self._is_streaming:
            self._exchange.end_stream(is_whole=False)
        else:
            self._rest.refuse(self._exchange, error, self.id)

    def _status_and_head(self, response: Response) -> tuple[int, bytes]:
        head = _VERSION_LINE % response.version.encode()
        if not (response.parameters or self.sequence_id):
            return 200, head
        headers = dict(response.parameters or ())
        if self.sequence_id:
            headers.setdefault(self._front.properties.ts_header_key_sequence_id, self.sequence_id)
        status = int(headers.pop(STATUS, 200))
        return status, head + "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()


def headers_of(exchange: HttpExchange) -> Headers:
    """Without those that have been used up: our own key, and an encoding that has been undone."""
    given = exchange.headers
    return {
        name: given[lowered]
        for name in exchange.header_names
        if (lowered := name.lower()) in given and lowered != b"content-encoding"
    }


def _predict(rest: Rest, model: str, label: str, added: Headers | None, exchange: HttpExchange) -> None:
    """The older routes add no headers, and take inputs from the query."""
    if exchange.method == b"OPTIONS" and model and not model.startswith(WORKFLOWS):
        rest.send_later(exchange, _describe_route(rest, model, label))
        return
    content_type = exchange.headers.get(b"content-type", b"")
    media_type = content_type.partition(b";")[0].strip()
    inputs = read_query(exchange.url.partition(b"?")[2]) if added is None else []
    prediction = _HttpPrediction(rest, exchange)
    exchange.work = prediction

    def start(from_body: list[Input]) -> None:
        every = inputs + from_body
        if name := model or _named_model(every) or rest.front.notice.only_model:
            prediction.start(name, label, every, headers_of(exchange) | (added or {}))
        else:
            rest.refuse(exchange, InvalidRequest("Parameter model_name is required."))

    body = exchange.body
    if is_form(media_type):
        read = partial(read_form, content_type, body)
        convert(form_effort(content_type, body), read, start, partial(rest.refuse, exchange))
    else:
        start([("body", media_type.decode("latin-1"), memoryview(body))])


def _named_model(inputs: list[Input]) -> str:
    return next(
        (bytes(value[:256]).decode(errors="replace") for name, _, value in inputs if name == "model_name"), ""
    )


async def _describe_route(rest: Rest, model: str, label: str) -> Answer:
    await rest.front.ask(Describe(model, label))
    return Answer(openapi.of_model(model))


def _ping(rest: Rest, exchange: HttpExchange) -> None:
    is_healthy = rest.front.is_healthy
    rest.send_json(exchange, {"status": "Healthy" if is_healthy else "Unhealthy"}, 200 if is_healthy else 500)


def inference_action(rest: Rest, segments: list[str]) -> Action:
    """Raises `ServingError` if the path is not this API's."""

    def predict(model: str, label: str = "", explains: bool | None = None, path: str | None = None) -> Action:
        added = None if explains is None else {b"explain": str(explains).encode()}
        if added is not None and path is not None:
            added[b"url_path"] = path.encode()
        return partial(_predict, rest, model, label, added)

    match segments:
        case ["ping", *_]:
            return partial(_ping, rest)
        case ["predictions" | "explanations" as verb, model, *more] if model:
            return predict(model, "".join(more[:1]), verb == "explanations", "/".join(more[1:]))
        case [] | ["api-description"]:
            return partial(openapi.send, rest, openapi.INFERENCE, bool(segments))
        case ["invocations"]:
            return predict("")
        case ["wfpredict", workflow, *_] if workflow:
            return partial(_predict, rest, WORKFLOWS + workflow, "", {})
        case ["v1", "models", call] if call.endswith((":predict", ":explain")):
            return predict(call.partition(":")[0], "", call.endswith(":explain"))
        case ["v2", "models", model, "infer" | "explain" as verb]:
            return predict(model, "", verb == "explain")
        case ["v2"] if rest.front.properties.ts_open_inference_protocol:
            return lambda exchange: rest.send_json(exchange, server_metadata())
        case ["models", model, "invoke"] | [model, "predict"]:
            return predict(model)
        case [model, label, "predict"]:
            return predict(model, label)
    raise no_such_route()
