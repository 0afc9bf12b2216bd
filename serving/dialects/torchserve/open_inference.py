"""KServe v2 over gRPC, for `ts_open_inference_protocol`. The handler gets and gives its JSON form."""

import json
from importlib import metadata
from typing import Any

import numpy as np

from serving.core.dialect import GrpcServices
from serving.core.errors import InvalidRequest
from serving.dialects.torchserve.errors import failure
from serving.dialects.torchserve.front import Front
from serving.dialects.torchserve.grpc_calls import Context, Methods
from serving.dialects.torchserve.grpc_inference import body_of
from serving.dialects.torchserve.messages import Describe
from serving.dialects.torchserve.replies import Replies

_SERVICE = "org.pytorch.serve.grpc.openinference.GRPCInferenceService"
_CONTENTS = {
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    **{name: f"{name.lower()}_contents" for name in ("BOOL", "INT64", "UINT64", "FP32", "FP64", "BYTES")},
}


def server_metadata() -> dict[str, Any]:
    return {"name": "Torchserve", "version": metadata.version("torchserve"), "extensions": ["kserve"]}


def open_inference_services(front: Front) -> GrpcServices:
    from tritonclient.grpc import service_pb2 as pb  # the same messages, in another package

    async def live(_: Any, __: Context) -> Any:
        return pb.ServerLiveResponse(live=True)

    async def ready(_: Any, __: Context) -> Any:
        return pb.ServerReadyResponse(ready=front.is_healthy and front.backend.ready)

    async def about_server(_: Any, __: Context) -> Any:
        return pb.ServerMetadataResponse(**server_metadata())

    async def model_ready(call: Any, _: Context) -> Any:
        await front.ask(Describe(call.name, call.version))
        return pb.ModelReadyResponse(ready=front.backend.has_worker(call.name, call.version))

    async def about_model(call: Any, _: Context) -> Any:
        versions = [each["modelVersion"] for each in (await front.ask(Describe(call.name, "all"))).document]
        return pb.ModelMetadataResponse(name=call.name, versions=versions)

    async def infer(call: Any, _: Context) -> Any:
        replies = Replies(front)
        replies.start(call.model_name, call.model_version, [("body", "application/json", _as_json(call))], {})
        body = body_of(await replies.last())
        reply = pb.ModelInferResponse(model_name=call.model_name, id=call.id)
        try:
            document = json.loads(body)
            reply.model_version = document.get("model_version") or ""
            for output in document["outputs"]:
                _add_output(reply, output)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise failure(f"The handler's reply is not KServe v2 (see service_envelope): {error!r}") from None
        return reply

    methods = Methods(front, "inference")
    answers = {
        **{"ServerLive": live, "ServerReady": ready, "ServerMetadata": about_server},
        **{"ModelReady": model_ready, "ModelMetadata": about_model, "ModelInfer": infer},
    }
    return {_SERVICE: {name: methods.unary(getattr(pb, f"{name}Request"), f) for name, f in answers.items()}}


def _as_json(call: Any) -> bytes:
    if call.raw_input_contents or any(tensor.datatype not in _CONTENTS for tensor in call.inputs):
        raise InvalidRequest(f"Each input must be in its `contents`, as one of {', '.join(_CONTENTS)}.")
    inputs = []
    for tensor in call.inputs:
        values = list(getattr(tensor.contents, _CONTENTS[tensor.datatype]))
        data = [value.decode(errors="replace") for value in values] if tensor.datatype == "BYTES" else values
        inputs.append(
            {"name": tensor.name, "shape": list(tensor.shape), "datatype": tensor.datatype, "data": data}
        )
    return json.dumps({"id": call.id, "model_name": call.model_name, "inputs": inputs}).encode()


def _add_output(reply: Any, output: dict[str, Any]) -> None:
    tensor = reply.outputs.add(name=output["name"], datatype=output["datatype"], shape=output["shape"])
    values = np.array(output["data"], object).ravel().tolist()
    if tensor.datatype == "BYTES":
        values = [(value if isinstance(value, str) else json.dumps(value)).encode() for value in values]
    getattr(tensor.contents, _CONTENTS[tensor.datatype]).extend(values)
