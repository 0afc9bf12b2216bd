"""Inference over HTTP: a JSON header, and perhaps binary tensors after it."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
import orjson
from msgspec import Meta, Raw, Struct

from serving.core.dialect import Bytes
from serving.core.errors import InvalidRequest, TooLarge, quote
from serving.core.json_numbers import SHORT_BYTES, list_packer, parse, read_numbers, write_numbers
from serving.core.offload import INLINE_BYTES
from serving.core.request import Parameters, Request, Response
from serving.core.spec import DYNAMIC
from serving.core.tensor import Array, NamedTensor, Tensor
from serving.dialects.triton.wire.inference import (
    Decoded,
    Output,
    SharedInput,
    first_part,
    parameters_of,
    version_of,
)
from serving.dialects.triton.wire.models import datatype_of
from serving.dialects.triton.wire.requests import Asked, Wish, apply_parameters, read_window, read_wish
from serving.dialects.triton.wire.tensors import (
    DTYPES,
    KEPT_DESCRIPTIONS,
    MAX_NAMES,
    SHORT_DESCRIPTION_BYTES,
    check_input,
    check_name_count,
    is_finite_number,
    raw_parts,
    raw_reader,
    shaped,
    to_raw,
)

_Message = TypeVar("_Message")
_Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]  # Python cannot print a product of endless numbers

_BINARY_ONLY = ("FP16", "BF16")
_QUOTED_NON_FINITE = (b'"NaN"', b'"Infinity"', b'"-Infinity"')  # as `parse` leaves them
_MAX_KEYS = 16 * MAX_NAMES
_TOO_MANY_KEYS = re.compile(rb'(?:(?:[^":]++|"(?:[^"\\]++|\\.)*+")*+:){%d}+' % _MAX_KEYS)
_DATA = re.compile(rb'"data"\s*:(?:\s*\[)*?\s*(\[[^][]*\])')
_MAX_MARKS = 1 << 23  # of punctuation, each of which may begin an object of a hundred bytes
_NO_OUTPUTS: tuple[tuple[str, ...], dict[str, Wish]] = (), {}
_QUOTE = ord('"')  # `in` is ten times as quick with a number
_ABSENT, _NULL = Raw(b""), Raw(b"null")


class _Place(Struct, gc=False, omit_defaults=True):
    """An input's parameters."""

    binary_data_size: Annotated[int, Meta(ge=0)] | None = None
    shared_memory_region: str | None = None
    shared_memory_byte_size: int | None = None
    shared_memory_offset: int | None = None


_NOWHERE = _Place()


class _Input(Struct, gc=False):
    name: str
    shape: tuple[_Int64, ...]
    datatype: str
    data: Raw = _ABSENT
    parameters: _Place | None = None


class _Output(Struct, gc=False):
    name: str
    parameters: Parameters | None = None


class _Request(Struct, gc=False):
    inputs: list[_Input]
    outputs: Raw = _NULL
    id: str = ""
    parameters: Parameters | None = None


_decode_request = msgspec.json.Decoder(_Request).decode
_decode_outputs = msgspec.json.Decoder(list[_Output] | None).decode
_decode_strings = msgspec.json.Decoder(list[str]).decode


def parse_json(body: Bytes, decode: Callable[[Bytes], _Message]) -> _Message:
    try:
        return parse(body, decode if len(body) <= INLINE_BYTES else partial(_decode_large, decode))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidRequest(f"failed to parse the request JSON: {error}") from None


def _decode_large(decode: Callable[[Bytes], _Message], text: Bytes) -> _Message:
    """Counts the keys first: decoding them takes many times their size, and holds the GIL throughout."""
    colons = np.count_nonzero(np.frombuffer(text, np.uint8) == ord(":"))
    if colons >= _MAX_KEYS and _TOO_MANY_KEYS.match(text):
        raise TooLarge(f"the request's JSON holds over {_MAX_KEYS} keys")
    return decode(text)


def decoding_cost(body: Bytes, header_size: int) -> int:
    """Binary tensors cost nothing, unless they are strings."""
    if header_size <= INLINE_BYTES < len(body) and b"BYTES" in bytes(body[:header_size]):
        return len(body)
    return header_size


def decode_request(body: Bytes, header_size: int, model: str, version: str) -> Decoded:
    message = parse_json(body if header_size == len(body) else body[:header_size], _decode_request)
    is_short = header_size <= SHORT_DESCRIPTION_BYTES
    if not is_short:
        check_name_count(len(message.inputs) + len(message.parameters or ()))
    inputs, shared, position = [], [], header_size
    for given in message.inputs:
        name, data, place = given.name, given.data, given.parameters or _NOWHERE
        size = place.binary_data_size
        if data and size is None and place.shared_memory_region is None:
            array = (_kept_list_reader if is_short else _list_reader)(name, given.datatype, given.shape)(data)
        elif size is not None and not data and place.shared_memory_region is None:
            start, position = position, position + size
            if position > len(body):
                raise InvalidRequest(
                    f"input {quote(name)} has a binary_data_size of {size}, but "
                    f"{len(body) - start} bytes are left after the Inference-Header-Content-Length"
                )
            read = (_kept_raw_reader if is_short else raw_reader)(name, given.datatype, given.shape)
            array = read(body[start:position])
        elif size is None and not data and (window := read_window(msgspec.to_builtins(place))):
            shared.append(SharedInput(name, given.datatype, given.shape, window))
            continue
        else:
            raise InvalidRequest(
                f"input {quote(name)} needs exactly one of 'data', 'binary_data_size' and shared memory"
            )
        inputs.append(NamedTensor(name, "", Tensor(array)))
    if position != len(body):
        raise InvalidRequest(f"the body has {len(body) - position} bytes more than its inputs take")
    names, wishes = _NO_OUTPUTS
    if message.outputs is not _NULL:
        text = bytes(message.outputs)
        names, wishes = (_kept_outputs if len(text) <= SHORT_DESCRIPTION_BYTES else _read_outputs)(text)
    asked = Asked(Request(model, inputs, names, version, name=message.id), wishes)
    if message.parameters:
        apply_parameters(asked, message.parameters)
        asked.binary &= not names  # outputs that are named say it for themselves
    return Decoded(asked, shared)


def _list_reader(name: str, datatype: str, shape: tuple[int, ...]) -> Callable[[Raw], Array]:
    dtype, count = check_input(name, datatype, shape)

    is_few = datatype not in (*_BINARY_ONLY, "BYTES") and 0 < count < SHORT_BYTES
    pack = list_packer(dtype, count) if is_few else None

    def read(data: Raw) -> Array:
        if pack and len(data) < SHORT_BYTES and (packed := pack(data)):
            return np.ndarray(shape, dtype, packed)
        return shaped(name, read_values(name, datatype, data), shape)

    return read


def _read_outputs(text: bytes) -> tuple[tuple[str, ...], dict[str, Wish]]:
    outputs = parse_json(text, _decode_outputs) or ()
    check_name_count(len(outputs))
    wishes = {each.name: read_wish(each.name, each.parameters, False) for each in outputs if each.parameters}
    return tuple(each.name for each in outputs), wishes


_kept_list_reader = lru_cache(KEPT_DESCRIPTIONS)(_list_reader)
_kept_raw_reader = lru_cache(KEPT_DESCRIPTIONS)(raw_reader)
_kept_outputs = lru_cache(KEPT_DESCRIPTIONS)(_read_outputs)


def find_values(body: bytes, inputs: Sequence[NamedTensor], header_size: int | None) -> list[tuple[int, int]]:
    """Where the inputs lie in a valid body, if that is plain to see: all in JSON, or all after it."""
    if header_size is None:
        # Without an escape, every key named "data" shows as such, and nothing else does.
        spans = [] if b"\\" in body else [found.span(1) for found in _DATA.finditer(body)]
        return spans if len(spans) == len(inputs) == body.count(b'"data"') else []
    ends = list(accumulate((given.tensor.array.nbytes for given in inputs), initial=header_size))
    return list(pairwise(ends)) if header_size and ends[-1] == len(body) else []


def decode_raw_request(body: Bytes, config: Any, model: str, version: str) -> Decoded:
    """The body is all of the model's only input."""
    if len(config.input) != 1 or list(config.input[0].dims).count(DYNAMIC) > 1:
        raise InvalidRequest(
            f"a raw body needs a model with one input of at most one free axis, which {quote(model)} is not"
        )
    tensor = config.input[0]
    datatype, shape = datatype_of(tensor), [1, *tensor.dims] if config.max_batch_size else [*tensor.dims]
    try:
        values = (
            np.array([bytes(body)], object) if datatype == "BYTES" else np.frombuffer(body, DTYPES[datatype])
        )
        array = values.reshape(shape)
    except (ValueError, KeyError):
        raise InvalidRequest(
            f"{len(body)} bytes do not fill input {quote(tensor.name)}, which is {datatype} of shape {shape}"
        ) from None
    request = Request(model, [NamedTensor(tensor.name, "", Tensor(array))], (), version)
    return Decoded(Asked(request, {}, binary=True), [])


def read_values(name: str, datatype: str, data: Raw | bytes) -> Array:
    """From a list that may be nested."""
    if datatype in _BINARY_ONLY:
        raise InvalidRequest(f"input {quote(name)} is {datatype}, which JSON cannot carry; send binary data")
    text = bytes(data)
    try:
        if datatype == "BYTES":
            return np.array(list(map(str.encode, _read_strings(text))), object)
        if _QUOTE in text and text.count(b'"') > 2 * sum(map(text.count, _QUOTED_NON_FINITE)):
            raise ValueError("found a string")
        if text.find(b"[", 1) > 0 and text.startswith(b"["):
            flat = text.translate(None, b"[] \t\r\n")
            text = b"[%b]" % (flat if flat.strip(b",") else b"")
        return read_numbers(text, DTYPES[datatype])
    except (ValueError, TypeError, ArithmeticError, RecursionError, msgspec.DecodeError) as error:
        raise InvalidRequest(
            f"the data of input {quote(name)} must be a list of {datatype}: {error}"
        ) from None


def _read_strings(text: bytes) -> list[str]:
    if len(text) > _MAX_MARKS and sum(map(text.count, (b",", b"[", b"{"))) > _MAX_MARKS:
        raise ValueError("it is too long for JSON; send binary data")
    try:
        return _decode_strings(text)
    except msgspec.ValidationError:
        nested = np.array(msgspec.json.decode(text, type=list), object)
        return msgspec.convert(nested.ravel().tolist(), list[str])


def write_values(output: Output) -> object:
    if output.datatype in _BINARY_ONLY:
        raise InvalidRequest(
            f"output {quote(output.name)} is {output.datatype}, which JSON cannot carry; ask for binary data"
        )
    if output.datatype != "BYTES":
        return write_numbers(output.array.ravel())
    try:
        return list(map(bytes.decode, output.array.ravel().tolist()))
    except UnicodeError:
        raise InvalidRequest(
            f"output {quote(output.name)} is not UTF-8, which JSON cannot carry; ask for binary data"
        ) from None


def encode_response(asked: Asked, response: Response, outputs: Sequence[Output]) -> list[Bytes]:
    """The JSON header, and then each binary tensor."""
    message, parts = _describe(asked, response, outputs)
    parts[0] = orjson.dumps(message)
    return parts


def encode_parts(
    asked: Asked, response: Response, outputs: Sequence[Output], count: int
) -> list[list[Bytes]] | None:
    """The replies to a bundle's parts, which differ only in their values. None unless those are finite."""
    if not all(is_finite_number(output.array) and output.datatype not in _BINARY_ONLY for output in outputs):
        return None
    message, _ = _describe(asked, response, first_part(outputs, count))
    lists, raws = [], []
    for fields, output in zip(message["outputs"], outputs, strict=True):
        if output.binary:
            raws.append(raw_parts(output.array, count))
        else:
            lists.append((fields, output.array.reshape(count, -1).tolist()))
    headers = []
    for index in range(count):
        for fields, values in lists:
            fields["data"] = values[index]
        headers.append(orjson.dumps(message))
    return list(map(list, zip(headers, *raws, strict=True)))


def _describe(
    asked: Asked, response: Response, outputs: Sequence[Output]
) -> tuple[dict[str, Any], list[Bytes]]:
    """The header, and a place for it before the binary tensors."""
    request = asked.request
    described = []
    parts: list[Bytes] = [b""]
    for output in outputs:
        fields: dict[str, object] = {
            "name": output.name,
            "datatype": output.datatype,
            "shape": output.array.shape,
        }
        if output.window is None and output.binary:
            parts.append(raw := to_raw(output.array))
            fields["parameters"] = {"binary_data_size": len(raw)}
        elif output.window is None:
            fields["data"] = write_values(output)
        described.append(fields)
    message: dict[str, object] = {"id": request.name} if request.name else {}
    message["model_name"], message["model_version"] = request.model, version_of(response)
    if parameters := parameters_of(request, response):
        message["parameters"] = parameters
    message["outputs"] = described
    return message, parts
