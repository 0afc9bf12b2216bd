"""Finds a request's model on another dialect's server, since GeneralModelService has no field for one.

Stock clients send only what their own config says of each tensor, so an input's name carries it:
`MODEL/INPUT`, or `MODEL@VERSION/INPUT`.
"""

from serving.core.dialect import Backend
from serving.core.errors import InvalidRequest, NotFound, ServingError, quote
from serving.core.request import Cancellable, Request, Response, Sink


class _OneReply:
    """Turns a stream of replies into an error."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._replies = 0
        self._is_whole = False

    def reply(self, response: Response) -> None:
        self._replies += 1
        self._is_whole = response.payload is None
        self._sink.reply(response)

    def end(self, error: ServingError | None) -> None:
        if error is None and not (self._replies == 1 and self._is_whole):
            error = InvalidRequest("the model did not answer with one set of tensors, as this protocol needs")
        self._sink.end(error)

    def cancel(self) -> None:
        """For a request that has ended already."""


class NamedModels:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def submit(self, request: Request, sink: Sink) -> Cancellable:
        one_reply = _OneReply(sink)
        try:
            self._address(request)
        except ServingError as error:
            sink.end(error.with_traceback(None))
            return one_reply
        return self._backend.submit(request, one_reply)

    def _address(self, request: Request) -> None:
        models = self._backend.labels()
        for given in request.inputs:
            given.name = given.name or given.alias
        for given in request.inputs:
            target, slash, _ = given.name.partition("/")
            model, label = (target, "") if target in models else target.rpartition("@")[::2]
            if slash and model in models:
                request.model, request.label = model, label
                for each in request.inputs:
                    each.name = each.name.removeprefix(f"{target}/")
                request.outputs = [name.removeprefix(f"{target}/") for name in request.outputs]
                return
        if len(models) != 1:
            first = request.inputs[0].name if request.inputs else ""
            raise NotFound(
                f"input {quote(first)} names none of the server's {len(models)} models; "
                "give it a name of the form MODEL/INPUT"
            )
        (request.model,) = models
