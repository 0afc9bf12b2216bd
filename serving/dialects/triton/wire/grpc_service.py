"""`inference.GRPCInferenceService`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2 as pb

from serving.core.dialect import GrpcServices
from serving.core.errors import InvalidRequest, ServingError, TooLarge
from serving.core.grpc_exchange import exchange_method
from serving.dialects.triton.wire.bundles import Bundles
from serving.dialects.triton.wire.control import Control
from serving.dialects.triton.wire.grpc_inference import infer
from serving.dialects.triton.wire.grpc_streams import infer_stream
from serving.dialects.triton.wire.service import Service
from serving.dialects.triton.wire.statuses import fail_grpc

_SERVICE = pb.DESCRIPTOR.services_by_name["GRPCInferenceService"]
_MAX_CONTROL_BYTES = 1 << 20  # only a load has reason to be larger


def grpc_services(service: Service, control: Control, bundles: Bundles) -> GrpcServices:
    handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
        method.name: grpc.unary_unary_rpc_method_handler(partial(_call, answer, method.input_type.name))
        for method in _SERVICE.methods
        if (answer := getattr(service, method.name, None) or getattr(control, method.name, None))
    }
    handlers["ModelInfer"] = exchange_method(partial(infer, bundles))
    handlers["ModelStreamInfer"] = grpc.stream_stream_rpc_method_handler(
        partial(infer_stream, bundles.inferences)
    )
    return {_SERVICE.full_name: handlers}


async def _call(answer: Callable[[Any], Awaitable[Any]], kind: str, body: bytes, context: Any) -> bytes:
    if len(body) > _MAX_CONTROL_BYTES and kind != "RepositoryModelLoadRequest":
        return fail_grpc(context, TooLarge(f"a {kind} may take {_MAX_CONTROL_BYTES} bytes at most"))
    try:
        return bytes((await answer(getattr(pb, kind).FromString(body))).SerializeToString())
    except DecodeError as error:
        return fail_grpc(context, InvalidRequest(f"the message is not a {kind}: {error}"))
    except ServingError as error:
        return fail_grpc(context, error)
