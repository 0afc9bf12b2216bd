"""An op's `client`: it calls the op's model, in the release that the request has met."""

import threading
from collections import deque
from collections.abc import Mapping, Sequence
from functools import lru_cache

import msgspec
import numpy as np

from serving.core.errors import ServingError
from serving.core.request import Cancellable, Request, Response
from serving.core.runtime import Host, JobRequest
from serving.core.spec import ModelSpec, TensorSpec
from serving.core.tensor import DTYPE_BY_NAME, NamedTensor, Tensor
from serving.dialects.paddle.pipeline.alarm import Alarm
from serving.dialects.paddle.pipeline.channel import ChannelDataErrcode, CustomException, Data

LOD = ".lod"
_MAX_OPEN_CALLS = 64  # a page with thousands of lines must not fill the gateway's queue


class Pending:
    call: Cancellable

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names  # the op's name for each output
        self._error: ServingError | None = None
        self._running = threading.Lock()  # quicker than an Event
        self._running.acquire()
        self.has_ended = False

    def reply(self, response: Response) -> None:
        self._outputs = response.outputs

    def end(self, error: ServingError | None) -> None:
        self._error, self.has_ended = error, True
        self._running.release()

    def wait(self) -> None:
        if not self.has_ended:
            self._running.acquire()

    def result(self) -> Data:
        self.wait()
        if self._error is not None:
            raise self._error
        fetched: Data = {}
        for output in self._outputs:
            name, array = self._names.get(output.alias, output.name), output.tensor.array
            fetched[name] = array if array.flags.writeable and array.flags.aligned else array.copy()
            if output.tensor.lod:
                fetched[name + LOD] = np.array(output.tensor.lod[0], "int32")
        return fetched


class LocalModel:
    request: JobRequest  # the one that the op is working on

    def __init__(self, host: Host, model: str, by_alias: bool, alarm: Alarm) -> None:
        self._host = host
        self._model = model
        self._by_alias = by_alias
        self._alarm = alarm
        self._started: deque[Pending] = deque()

    def predict(
        self, feed: Data, fetch: Sequence[str] | None = None, batch: bool = False, log_id: int = 0
    ) -> Data:
        return self.start(feed, fetch, batch).result()

    def start(self, feed: Data, fetch: Sequence[str] | None, batch: bool = True) -> Pending:
        given = self.request
        spec, names = _read_spec(given.payload, tuple(fetch or ()), self._by_alias)
        inputs = [NamedTensor(own.name, own.alias, fed_tensor(own, feed, batch)) for own in spec.inputs]
        request = Request(self._model, inputs, list(names), deadline=given.deadline, scope=given.scope)
        while self._started and (self._started[0].has_ended or len(self._started) >= _MAX_OPEN_CALLS):
            self._started[0].wait()
            self._started.popleft()
        pending = Pending(names)
        self._alarm.is_held = True
        try:
            pending.call = self._host.submit(request, pending)
            self._started.append(pending)
        finally:
            self._alarm.is_held = False
        return pending

    def cancel_the_rest(self) -> None:
        while self._started:
            if not (pending := self._started.pop()).has_ended:
                pending.call.cancel()


def fed_tensor(own: TensorSpec, feed: Data, batch: bool) -> Tensor:
    """Cast to the model's type, as scripts expect."""
    key = own.alias if own.alias in feed else own.name
    if key not in feed:
        message = f"the model takes {own.alias!r}, and the feed has only {ascii(list(feed))[:300]}"
        raise CustomException(ChannelDataErrcode.INPUT_PARAMS_ERROR, message)
    try:
        array = np.asarray(feed[key], DTYPE_BY_NAME[own.dtype] if own.dtype else None)
    except (ValueError, TypeError):
        message = f"the feed's {key!r} is {type(feed[key]).__name__}, and the model takes a {own.dtype} array"
        raise CustomException(ChannelDataErrcode.TYPE_ERROR, message) from None
    if (lod := feed.get(key + LOD)) is not None:
        return Tensor(array, (tuple(map(int, np.ravel(lod))),))
    return Tensor(array if batch else array[np.newaxis])


@lru_cache(maxsize=16)
def _read_spec(encoded: bytes, fetch: tuple[str, ...], by_alias: bool) -> tuple[ModelSpec, dict[str, str]]:
    """Also the op's name for each wanted output. A list that names none of them is paired by position."""
    spec = msgspec.msgpack.decode(encoded, type=ModelSpec)
    if not fetch:
        return spec, {own.alias: own.alias if by_alias else own.name for own in spec.outputs}
    aliases = {name: own.alias for own in spec.outputs for name in (own.name, own.alias)}
    named = {aliases[name]: name for name in fetch if name in aliases}
    return spec, named or {own.alias: name for own, name in zip(spec.outputs, fetch, strict=False)}
