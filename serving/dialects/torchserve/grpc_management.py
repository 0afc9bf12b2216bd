"""ManagementAPIsService. Its messages have the same fields as the dialect's own."""

from functools import partial
from typing import Any

import msgspec

from serving.core.dialect import GrpcServices
from serving.dialects.torchserve import messages
from serving.dialects.torchserve.front import Front
from serving.dialects.torchserve.grpc_calls import Context, Methods
from serving.dialects.torchserve.management import manage
from serving.dialects.torchserve.proto import management_pb2 as pb

# By method: the question, and its fields whose absence on the wire means 0 and not their default.
_QUESTIONS: dict[str, tuple[type[messages.Question], dict[str, object]]] = {
    "DescribeModel": (messages.Describe, {}),
    "ListModels": (messages.List, {}),
    "RegisterModel": (messages.Register, {"synchronous": False}),
    "ScaleWorker": (messages.Scale, {}),
    "SetDefault": (messages.SetDefault, {}),
    "UnregisterModel": (messages.Unregister, {}),
}


async def _answer(front: Front, method: str, call: Any, _: Context) -> pb.ManagementResponse:
    kind, unsent = _QUESTIONS[method]
    sent = {field.name: value for field, value in call.ListFields() if isinstance(value, str) or value > 0}
    document = (await manage(front, msgspec.convert({"model_name": ""} | unsent | sent, kind))).document
    return pb.ManagementResponse(msg=document if isinstance(document, str) else messages.pretty(document))


def management_services(front: Front) -> GrpcServices:
    methods = Methods(front, "management")
    return {
        pb.DESCRIPTOR.services_by_name["ManagementAPIsService"].full_name: {
            name: methods.unary(getattr(pb, f"{name}Request"), partial(_answer, front, name))
            for name in _QUESTIONS
        }
    }
