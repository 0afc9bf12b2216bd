"""Inference over gRPC. Raw tensors bypass the protobuf library, which would copy each twice."""

import contextlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from msgspec.structs import replace
from tritonclient.grpc import service_pb2 as pb

from serving.core.dialect import Bytes
from serving.core.errors import InvalidRequest, TooLarge, quote
from serving.core.offload import INLINE_BYTES
from serving.core.protobuf_wire import DELIMITED, count_fields, field_prefix, split_fields
from serving.core.request import Parameters, Request, Response
from serving.core.tensor import Array, NamedTensor, Tensor
from serving.dialects.triton.wire.inference import (
    Decoded,
    Output,
    SharedInput,
    first_part,
    parameters_of,
    version_of,
)
from serving.dialects.triton.wire.requests import Asked, apply_parameters, read_window, read_wish
from serving.dialects.triton.wire.tensors import (
    KEPT_DESCRIPTIONS,
    MAX_NAMES,
    SHORT_DESCRIPTION_BYTES,
    check_input,
    check_name_count,
    raw_parts,
    raw_reader,
    shaped,
    to_raw,
)

_LIFT_FROM_BYTES = 16 << 10
_MAX_MESSAGE_BYTES = 2**31 - 1024
_RAW_INPUT = pb.ModelInferRequest.RAW_INPUT_CONTENTS_FIELD_NUMBER << 3 | DELIMITED
_ID = pb.ModelInferResponse.ID_FIELD_NUMBER << 3 | DELIMITED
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


class _Form(NamedTuple):
    """What a request says besides its id and its raw inputs."""

    asked: Asked
    shared: list[SharedInput]
    readers: list[tuple[str, Callable[[Bytes], Array]]]  # of the raw inputs, by name


def decode_request(message: Any, raws: Sequence[Bytes]) -> Decoded:
    """Takes the id and the raw inputs out of the message."""
    request_id, raws = message.id, raws[:]
    message.ClearField("id")
    message.ClearField("raw_input_contents")
    if raws and len(description := message.SerializeToString()) <= SHORT_DESCRIPTION_BYTES:
        usual, shared, readers = _kept_form(description)
    else:
        usual, shared, readers = _read_form(message, bool(raws))
    if len(raws) < len(readers):
        raise InvalidRequest(f"raw_input_contents ends before input {quote(readers[len(raws)][0])}")
    if len(raws) > len(readers):
        raise InvalidRequest(f"raw_input_contents has {len(raws)} entries for {len(readers)} inputs")
    inputs = [*usual.request.inputs]
    for index, (name, read) in enumerate(readers):
        inputs.append(NamedTensor(name, "", Tensor(read(raws[index]))))
    request = replace(usual.request, name=request_id, inputs=inputs)
    return Decoded(Asked(request, usual.wishes, True, usual.wants_empty_final), shared)


@lru_cache(KEPT_DESCRIPTIONS)
def _kept_form(description: bytes) -> _Form:
    return _read_form(pb.ModelInferRequest.FromString(description), True)


def _read_form(message: Any, is_raw: bool) -> _Form:
    check_name_count(len(message.inputs) + len(message.outputs) + len(message.parameters))
    inputs, shared, readers = [], [], []
    for given in message.inputs:
        name, datatype, shape = given.name, given.datatype, given.shape[:]
        if given.parameters and (window := read_window(read_parameters(given.parameters))):
            shared.append(SharedInput(name, datatype, shape, window))
        elif not is_raw:
            array = shaped(name, _read_contents(name, datatype, shape, given.contents), shape)
            inputs.append(NamedTensor(name, "", Tensor(array)))
        elif given.HasField("contents") and given.contents.ListFields():
            raise InvalidRequest(  # Triton's own example client looks for these words
                f"contents field must not be specified when using raw_input_contents for {quote(name)} "
                f"for model {quote(message.model_name)}"
            )
        else:
            readers.append((name, raw_reader(name, datatype, shape)))
    names, wishes = [], {}
    for output in message.outputs:
        names.append(output.name)
        if output.parameters:
            wishes[output.name] = read_wish(output.name, read_parameters(output.parameters), True)
    asked = Asked(Request(message.model_name, inputs, tuple(names), message.model_version), wishes)
    if message.parameters:
        apply_parameters(asked, read_parameters(message.parameters))
    return _Form(asked, shared, readers)


def find_values(body: bytes, inputs: Sequence[NamedTensor]) -> list[tuple[int, int]]:
    """Where the inputs lie in a valid message, if they are all raw."""
    spans, end = [], 0
    with contextlib.suppress(ValueError, IndexError):
        for tag, whole, content in split_fields(memoryview(body)):
            end += len(whole)
            if tag == _RAW_INPUT:
                spans.append((end - len(content), end))
    return spans if end == len(body) and len(spans) == len(inputs) else []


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
    name = request_id.encode()
    parts = [field_prefix(_ID, len(name)), name] if name else []
    for key, value in parameters.items() if parameters else ():
        parts.append((_kept_parameter if type(value) is bool else _write_parameter)(key, value))
    return b"".join(parts)


def _write_parameter(key: str, value: str | float) -> bytes:
    message = pb.ModelInferResponse()
    is_huge = isinstance(value, int) and value >= 2**63
    setattr(message.parameters[key], "uint64_param" if is_huge else _PARAMETER_FIELDS[type(value)], value)
    return bytes(message.SerializeToString())


_kept_parameter = lru_cache(16)(_write_parameter)  # every reply on a stream says whether it is the last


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


def encode_parts(
    asked: Asked, response: Response, outputs: Sequence[Output], count: int
) -> list[list[Bytes]] | None:
    """The replies to a bundle's parts, which differ only in their values. None if some are strings."""
    if any(output.datatype == "BYTES" for output in outputs):
        return None
    first = encode_response(asked, response, first_part(outputs, count))
    replies = [first.copy() for _ in range(count)]
    for place, output in zip(range(1 - 2 * len(outputs), 0, 2), outputs, strict=True):
        for reply, raw in zip(replies, raw_parts(output.array, count), strict=True):
            reply[place] = raw
    return replies
