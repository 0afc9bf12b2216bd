"""GeneralModelService's messages as protobuf.

A packed field of floats is the array's own bytes, so large ones bypass the protobuf library both ways:
a request's stay where the socket put them, and a reply's are written from the array.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from google.protobuf.message import DecodeError

from serving.core.dialect import Bytes
from serving.core.errors import InvalidRequest, TooLarge
from serving.core.protobuf_wire import DELIMITED, count_fields, field_prefix, split_fields
from serving.core.request import Request, Response
from serving.core.tensor import DTYPE_BY_NAME, Array, NamedTensor
from serving.dialects.paddle.elem_types import DTYPES, FIELDS, RAW_FIELD
from serving.dialects.paddle.proto import general_model_service_pb2 as pb
from serving.dialects.paddle.tensors import (
    FIELD_DTYPES,
    MAX_NAMES,
    PaddleRequest,
    build_input,
    check_name_count,
    engine_name,
    field_of,
    output_values,
    string_values,
)

_PIECE_VALUES = 1 << 16  # long lists are written in pieces, which lets go of the GIL in between
_SHORT_VALUES = 256
_LIST_UP_TO_VALUES = 32  # so few reach numpy sooner through a list
_LIFT_FROM_BYTES = 16 << 10
_MAX_MESSAGE_BYTES = 2**31 - 1

_VERBATIM_DTYPES = {
    RAW_FIELD: np.dtype("uint8"),
    **{field: dtype for field, dtype in FIELD_DTYPES.items() if dtype.kind == "f"},
}
VERBATIM_OUTPUTS = {DTYPE_BY_NAME[DTYPES[code]] for code in FIELDS if FIELDS[code] in _VERBATIM_DTYPES}
_TAGS = {field.name: field.number << 3 | DELIMITED for field in pb.Tensor.DESCRIPTOR.fields}
_VERBATIM_FIELDS = {_TAGS[field]: field for field in _VERBATIM_DTYPES}
_FIRST_FIELD = 1 << 3 | DELIMITED  # Request.tensor, Response.outputs and ModelOutput.tensor alike

Lifted = dict[tuple[int, str], Array]  # by the tensor's position and the field's name


def decode_request(body: Bytes, model: str) -> PaddleRequest:
    lifted: Lifted = {}
    if len(body) >= _LIFT_FROM_BYTES:
        try:
            body, lifted = lift_arrays(memoryview(body))
        except (ValueError, IndexError):
            # Unusual or broken, so the library has the last word, unless that would take all our memory.
            check_name_count(count_fields(memoryview(body), MAX_NAMES))
    try:
        message = pb.Request.FromString(body)  # type: ignore[arg-type]
    except DecodeError as error:
        raise InvalidRequest(f"the body is not a protobuf Request: {error}") from None
    inputs = [decode_tensor(tensor, index, lifted) for index, tensor in enumerate(message.tensor)]
    request = Request(model, inputs, message.fetch_var_names[:], coerce=True)
    return PaddleRequest(request, message.profile_server, message.log_id)


def decode_tensor(tensor: pb.Tensor, index: int, lifted: Lifted) -> NamedTensor:
    name, alias, code = tensor.name, tensor.alias_name, tensor.elem_type
    field = field_of(code, alias or name)
    if field == "data":
        values = string_values(tensor.data, alias or name)
    elif (index, field) in lifted:
        values = lifted[index, field]
    elif field != RAW_FIELD and (typed := getattr(tensor, field)):
        values = np.asarray(typed if len(typed) > _LIST_UP_TO_VALUES else typed[:], FIELD_DTYPES[field])
    elif (index, RAW_FIELD) in lifted:
        values = lifted[index, RAW_FIELD]
    else:
        values = np.frombuffer(tensor.tensor_content, np.uint8)
    return build_input(name, alias, code, tensor.shape, tensor.lod, values)


def lift_arrays(body: memoryview) -> tuple[bytes, Lifted]:
    """Splits a Request or ModelOutput into views of its verbatim fields, and a small one with the rest."""
    rest: list[Bytes] = []
    lifted: Lifted = {}
    index = 0
    for tag, whole, content in split_fields(body):
        if tag != _FIRST_FIELD:
            rest.append(whole)
            continue
        kept = []
        for inner_tag, inner_whole, inner_content in split_fields(content):
            field = _VERBATIM_FIELDS.get(inner_tag)
            if field is None:
                kept.append(inner_whole)
            elif (index, field) in lifted:
                raise ValueError("a field in several pieces")
            elif inner_content:
                lifted[index, field] = np.frombuffer(inner_content, _VERBATIM_DTYPES[field])
        rest += [field_prefix(_FIRST_FIELD, sum(map(len, kept))), *kept]
        index += 1
    return b"".join(rest), lifted


@lru_cache(maxsize=1024)
def _description(name: str, alias: str, code: int, shape: tuple[int, ...]) -> bytes:
    return pb.Tensor(name=name, alias_name=alias, elem_type=code, shape=shape).SerializeToString()


@lru_cache
def _engine_field(name: str) -> bytes:
    return pb.ModelOutput(engine_name=name).SerializeToString()


def _write_long_list(field: str, values: Array) -> list[Bytes]:
    if field != "data" and values.min() >= 0 and values.max() < 0x80:  # masks and classes: a byte each
        return [field_prefix(_TAGS[field], len(values)), values.astype(np.uint8).data]
    pieces = (values[start : start + _PIECE_VALUES] for start in range(0, len(values), _PIECE_VALUES))
    return [pb.Tensor(**{field: piece.tolist()}).SerializeToString() for piece in pieces]


def encode_response(response: Response, profile_time: Sequence[int]) -> list[Bytes]:
    """Serialised messages merge when they are joined, so a Tensor can be written in pieces."""
    parts: list[Bytes] = []
    for output in response.outputs:
        code, field, values = output_values(output)
        pieces: list[Bytes]
        if field in _VERBATIM_DTYPES:
            pieces = [field_prefix(_TAGS[field], values.nbytes), values.view(np.uint8).data]
        elif len(values) <= _SHORT_VALUES:
            pieces = [pb.Tensor(**{field: values.tolist()}).SerializeToString()]
        else:
            pieces = _write_long_list(field, values)
        pieces.append(_description(output.name, output.alias, code, output.tensor.array.shape))
        if output.tensor.lod:
            pieces.append(pb.Tensor(lod=output.tensor.lod[0]).SerializeToString())
        parts += [field_prefix(_FIRST_FIELD, sum(map(len, pieces))), *pieces]
    parts.append(_engine_field(engine_name(response)))
    size = sum(map(len, parts))
    if size > _MAX_MESSAGE_BYTES:
        raise TooLarge(f"the reply would be {size} bytes, over protobuf's limit of 2 GiB; send fewer rows")
    return [
        field_prefix(_FIRST_FIELD, size),
        *parts,
        pb.Response(profile_time=profile_time).SerializeToString(),
    ]
