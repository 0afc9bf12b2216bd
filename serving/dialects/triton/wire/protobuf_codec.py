"""Inference over gRPC. Raw tensors bypass the protobuf library, which would copy each twice."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2 as pb

from serving.core.dialect import Bytes
from serving.core.errors import InvalidRequest, TooLarge, quote
from serving.core.offload import INLINE_BYTES
from serving.core.protobuf_wire import DELIMITED, count_fields, field_prefix, split_fields
from serving.core.request import Parameters, Request, Response
from serving.core.tensor import Array, NamedTensor, Tensor
from serving.dialects.triton.wire.inference import Decoded, Output, SharedInput, parameters_of, version_of
from serving.dialects.triton.wire.requests import Asked, apply_parameters, read_window, read_wish
from serving.dialects.triton.wire.tensors import (
    MAX_NAMES,
    check_input,
    check_name_count,
    from_raw,
    shaped,
    to_raw,
)

_LIFT_FROM_BYTES = 16 << 10
_MAX_MESSAGE_BYTES = 2**31 - 1024
_RAW_INPUT = pb.ModelInferRequest.RAW_INPUT_CONTENTS_FIELD_NUMBER << 3 | DELIMITED
_RAW_OUTPUT = pb.ModelInferResponse.RAW_OUTPUT_CONTENTS_FIELD_NUMBER << 3 | DELIMITED
_CONTENTS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    "INT64": "int64_contents",
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}
_PARAMETER_FIELDS = {bool: "bool_param", int: "int64_param", float: "double_param", str: "string_param"}


def parse_request(body: Bytes) -> tuple[Any, Sequence[Bytes]]:
    """The message, and its raw inputs."""
    lifted = None
    if len(body) >= _LIFT_FROM_BYTES:
        try:
            fields = list(split_fields(memoryview(body)))
            lifted = [content for tag, _, content in fields if tag == _RAW_INPUT]
            if lifted:
                body = b"".join(whole for tag, whole, _ in fields if tag != _RAW_INPUT)
        except (ValueError, IndexError):
            # Unusual or broken, so the library has the last word, unless that would take all our memory.
            check_name_count(count_fields(memoryview(body), MAX_NAMES))
    try:
        message = pb.ModelInferRequest.FromString(body)
    except DecodeError as error:
        raise InvalidRequest(f"the message is not a ModelInferRequest: {error}") from None
    return message, lifted or message.raw_input_contents


def decoding_cost(size: int, message: Any, raws: Sequence[Bytes]) -> int:
    """Raw tensors cost nothing, unless they are strings."""
    if size <= INLINE_BYTES or not raws or len(message.inputs) > MAX_NAMES:
        return size
    return size if any(given.datatype == "BYTES" for given in message.inputs) else 0


def decode_request(message: Any, raws: Sequence[Bytes]) -> Decoded:
    check_name_count(len(message.inputs) + len(message.outputs) + len(message.parameters))
    inputs: list[NamedTensor] = []
    shared = []
    for given in message.inputs:
        name, datatype, shape = given.name, given.datatype, given.shape[:]
        if given.parameters and (window := read_window(read_parameters(given.parameters))):
            shared.append(SharedInput(name, datatype, shape, window))
            continue
        if not raws:
            array = shaped(name, _read_contents(name, datatype, shape, given.contents), shape)
        elif given.HasField("contents") and given.contents.ListFields():
            raise InvalidRequest(  # Triton's own example client looks for these words
                f"contents field must not be specified when using raw_input_contents for {quote(name)} "
                f"for model {quote(message.model_name)}"
            )
        elif len(inputs) < len(raws):
            array = from_raw(name, datatype, shape, raws[len(inputs)])
        else:
            raise InvalidRequest(f"raw_input_contents ends before input {quote(name)}")
        inputs.append(NamedTensor(name, "", Tensor(array)))
    if len(raws) > len(inputs):
        raise InvalidRequest(f"raw_input_contents has {len(raws)} entries for {len(inputs)} inputs")
    names, wishes = [], {}
    for output in message.outputs:
        names.append(output.name)
        if output.parameters:
            wishes[output.name] = read_wish(output.name, read_parameters(output.parameters), True)
    asked = Asked(Request(message.model_name, inputs, names, message.model_version, name=message.id), wishes)
    if message.parameters:
        apply_parameters(asked, read_parameters(message.parameters))
    asked.binary = True
    return Decoded(asked, shared)


def read_parameters(parameters: Any) -> dict[str, Any]:
    values = {}
    for key, parameter in parameters.items():
        if not (fields := parameter.ListFields()):
            raise InvalidRequest(f"parameter {quote(key)} has no value")
        values[key] = fields[0][1]
    return values


def _read_contents(name: str, datatype: str, shape: list[int], contents: Any) -> Array:
    dtype, count = check_input(name, datatype, shape)
    if datatype not in _CONTENTS:
        raise InvalidRequest(f"input {quote(name)} is {datatype}, which needs raw_input_contents")
    values = getattr(contents, _CONTENTS[datatype])
    if len(values) != count:
        raise InvalidRequest(
            f"input {quote(name)} has shape {shape}, which takes {count} elements, "
            f"but its {_CONTENTS[datatype]} holds {len(values)}"
        )
    if datatype == "BYTES":
        return np.array(values[:], object)
    wide = np.asarray(values)
    array = wide.astype(dtype, copy=False)
    if dtype.kind in "iu" and dtype.itemsize < 4 and (array != wide).any():
        raise InvalidRequest(f"input {quote(name)} holds a number that {datatype} cannot")
    return array


@lru_cache(1024)
def _describe(model: str, version: str, outputs: tuple[tuple[str, str, tuple[int, ...]], ...]) -> bytes:
    tensors = [{"name": name, "datatype": datatype, "shape": shape} for name, datatype, shape in outputs]
    message = pb.ModelInferResponse(model_name=model, model_version=version, outputs=tensors)
    return bytes(message.SerializeToString())


def write_envelope(request_id: str, parameters: Parameters | None) -> bytes:
    message = pb.ModelInferResponse(id=request_id)
    for key, value in (parameters or {}).items():
        is_huge = isinstance(value, int) and value >= 2**63
        setattr(message.parameters[key], "uint64_param" if is_huge else _PARAMETER_FIELDS[type(value)], value)
    return bytes(message.SerializeToString())


def encode_response(asked: Asked, response: Response, outputs: Sequence[Output]) -> list[Bytes]:
    """Serialised messages merge when they are joined, so one can be written in pieces."""
    request = asked.request
    described = tuple([(output.name, output.datatype, output.array.shape) for output in outputs])
    parts: list[Bytes] = [_describe(request.model, version_of(response), described)]
    if (parameters := parameters_of(request, response)) or request.name:
        parts.append(write_envelope(request.name, parameters))
    size = 0
    for output in outputs:
        raw = to_raw(output.array) if output.window is None else b""
        parts += [field_prefix(_RAW_OUTPUT, len(raw)), raw]
        size += len(raw)
    if size > _MAX_MESSAGE_BYTES:
        raise TooLarge(f"the reply would be {size} bytes, over protobuf's limit of 2 GiB; send fewer rows")
    return parts
