"""Requests are opaque, so there is nothing to bind. A workflow passes whole replies from step to step."""

import msgspec

from serving.core.declaration import Declaration
from serving.core.graph import Step
from serving.core.request import Request, Response
from serving.core.signature import Signature
from serving.core.wiring import Replies

_split_payload = msgspec.msgpack.Decoder(tuple[msgspec.Raw, msgspec.Raw]).decode


class _Wiring:
    def request_for(self, step: Step, request: Request, replies: Replies) -> Request:
        """Every step gets the client's headers."""
        if not step.after:
            return Request("", payload=request.payload)
        _, headers = _split_payload(request.payload or b"")
        inputs = [
            (parent if len(replies) > 1 else "body", "", reply.payload or b"")
            for parent, reply in replies.items()
        ]
        return Request("", payload=msgspec.msgpack.encode((inputs, headers)))

    def answer(self, request: Request, replies: Replies) -> Response:
        """As in TorchServe, it is called JSON whatever it is."""
        bodies = {leaf: reply.payload or b"" for leaf, reply in replies.items()}
        if len(bodies) == 1:
            (body,) = bodies.values()
        else:
            joined = msgspec.json.encode({leaf: _as_json(body) for leaf, body in bodies.items()})
            body = msgspec.json.format(joined, indent=2) + b"\n"
        return Response("", payload=body, parameters={"content-type": "application/json"})


def _as_json(body: bytes) -> msgspec.Raw | str:
    text = body.decode(errors="replace")
    try:
        return msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return text


def signature(declaration: Declaration) -> Signature:
    return Signature(declaration.spec)


def wiring(declaration: Declaration) -> _Wiring:
    return _Wiring()
