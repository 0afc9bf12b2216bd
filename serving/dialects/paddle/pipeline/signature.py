"""What a gateway passes from op to op, without looking into it.

A client's bytes travel only in the tensor called `CLIENT`, which is never unpickled. The tensors of an op's
reply have other names, which only a worker gives.
"""

import msgspec

from serving.core.declaration import Declaration
from serving.core.graph import Step
from serving.core.request import Request, Response
from serving.core.signature import Signature
from serving.core.tensor import Tensors
from serving.core.wiring import Replies

CLIENT = "client"
IS_JSON, DATA_ID = "json", "id"  # parameters


class _Opaque(Signature):
    def bind(self, request: Request) -> Tensors:
        return {given.name: given.tensor for given in request.inputs}


class _Wiring:
    """An op's payload is the spec of its model, as that is in this release."""

    def __init__(self, declaration: Declaration) -> None:
        specs = msgspec.msgpack.decode(declaration.details, type=dict[str, msgspec.Raw])
        self._specs = {op: bytes(spec) for op, spec in specs.items()}

    def request_for(self, step: Step, request: Request, replies: Replies) -> Request:
        inputs = [tensor for reply in replies.values() for tensor in reply.outputs]
        return Request("", inputs, payload=self._specs.get(step.name), parameters=request.parameters)

    def answer(self, request: Request, replies: Replies) -> Response:
        (reply,) = replies.values()
        return Response("", payload=reply.payload)


def signature(declaration: Declaration) -> Signature:
    return _Opaque(declaration.spec)


def wiring(declaration: Declaration) -> _Wiring:
    return _Wiring(declaration)
