"""Streams, or gives tensors."""

import torch
from ts.handler_utils.utils import send_intermediate_predict_response


def respond(data, context):
    if data is None:
        return None
    deed = context.get_request_header(0, "X-Do")
    if deed in ("tensor", "nested tensor"):
        return [torch.arange(3) if deed == "tensor" else {"t": torch.arange(3)}]
    for number in range(3):
        send_intermediate_predict_response([f"{number};"], context.request_ids, "ok", 200, context)
    if deed == "raise":
        raise ValueError("midway")
    return ["end"]
