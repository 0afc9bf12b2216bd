"""A call that has one reply, whichever transport carries it."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from serving.core.dialect import Bytes
from serving.core.errors import Cancelled, ServingError
from serving.core.offload import INLINE_BYTES, as_serving_error, convert_in_thread
from serving.core.request import Cancellable, Parameters, Response
from serving.dialects.triton.wire.forms import Form
from serving.dialects.triton.wire.inference import Decoded, Inferences, encoding_cost, shared_size
from serving.dialects.triton.wire.requests import Asked
from serving.dialects.triton.wire.statuses import unsupported

if TYPE_CHECKING:
    from serving.dialects.triton.wire.bundles import Bundles


class Inference(Struct, eq=False):
    """One call with one reply, from its bytes to its reply's bytes. Subclasses are the transports.

    It converts small messages in place, since `convert` would double their cost.
    """

    _inferences: Inferences
    bundles: "Bundles"
    exchange: Any
    _forwarded: Parameters | None
    deadline: float = math.inf
    asked: Any = None  # an `Asked`, once it is submitted
    call: Cancellable | None = None
    _response: Response | None = None
    is_cancelled: bool = False
    _is_stream: bool = False

    def _encode(self, response: Response) -> list[Bytes]:
        raise NotImplementedError

    def encode_parts(self, asked: Asked, response: Response, count: int) -> list[list[Bytes]] | None:
        """The replies to a bundle's parts, if they can be made at less cost than one by one."""
        raise NotImplementedError

    def form(self, body: bytes) -> Form | None:
        raise NotImplementedError

    def _offer_form(self, most_rows: int) -> None:
        raise NotImplementedError

    def answer(self, version: str, parts: list[Bytes]) -> None:
        raise NotImplementedError

    def _refuse(self, error: ServingError) -> None:
        raise NotImplementedError

    def start(self, cost: int, decode: Callable[..., Decoded], *message: object) -> None:
        if cost > INLINE_BYTES:
            convert_in_thread(partial(decode, *message), self.submit, self._refuse)
            return
        try:
            decoded = decode(*message)
        except Exception as error:
            self._refuse(as_serving_error(error))
        else:
            self.submit(decoded)

    def cancel(self) -> None:
        self.is_cancelled = True
        if self.call is not None:
            self.call.cancel()

    def submit(self, decoded: Decoded) -> None:
        inferences = self._inferences
        if decoded.shared:
            self.start(shared_size(decoded), inferences.read_shared, decoded)
            return
        try:
            if self.is_cancelled:  # while a thread was decoding it
                raise Cancelled("the client cancelled the request")
            inferences.admit(decoded, self._forwarded, False)
        except ServingError as error:
            self._refuse(as_serving_error(error))
            return
        asked = self.asked = decoded.asked
        asked.request.deadline = self.deadline
        self.call = inferences.submit(asked.request, self)

    def reply(self, response: Response) -> None:
        self._response = response
        if not response.last:
            self._is_stream = True

    def end(self, error: ServingError | None) -> None:
        response = self._response
        if error is not None:
            self._refuse(error)
        elif response is None or self._is_stream:  # it was loading or swapped after the request came
            self._refuse(unsupported("the model does not answer exactly once, so it needs a streaming call"))
        elif encoding_cost(self.asked, response) > INLINE_BYTES:
            answer = partial(self.answer, response.version)
            convert_in_thread(partial(self._encode, response), answer, self._refuse)
        else:
            if response.bundle_rows:
                self._offer_form(response.bundle_rows)
            try:
                parts = self._encode(response)
            except Exception as failure:
                self._refuse(as_serving_error(failure))
            else:
                self.answer(response.version, parts)
