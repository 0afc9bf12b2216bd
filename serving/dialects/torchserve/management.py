"""A management call in a gateway, whatever its transport."""

import json

from serving.dialects.torchserve.errors import wrong_method
from serving.dialects.torchserve.front import Front
from serving.dialects.torchserve.messages import (
    Answer,
    Describe,
    Question,
    Register,
    RegisterWorkflow,
    Unregister,
    UnregisterWorkflow,
)
from serving.dialects.torchserve.replies import Replies


async def manage(front: Front, call: Question) -> Answer:
    """Raises `ServingError`."""
    changes_code = isinstance(call, Register | Unregister | RegisterWorkflow | UnregisterWorkflow)
    if changes_code and not front.properties.enable_model_api:
        raise wrong_method("To register and unregister models or workflows, start with --enable-model-api.")
    if not (isinstance(call, Describe) and call.customized and call.model_version != "all"):
        return await front.ask(call)
    replies = Replies(front)
    replies.start(call.model_name, call.model_version, [], {b"describe": b"True"})
    text = ((await replies.last()).payload or b"").decode(errors="replace")
    answer = await front.ask(call)
    try:
        answer.document[0]["customizedMetadata"] = json.loads(text)
    except (ValueError, RecursionError):
        answer.document[0]["customizedMetadata"] = text
    return answer
