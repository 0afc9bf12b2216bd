"""A list of numbers reads as `json` reads it, whether it is short, long or in pieces."""

import json

import msgspec
import numpy as np
import orjson

from serving.core.json_numbers import SHORT_BYTES, list_packer, parse, read_numbers, write_numbers
from tests.fuzz.choices import Choices
from tests.fuzz.comparing import REFUSED, assert_same, outcome
from tests.fuzz.json_text import damaged_json, saved_json

_DTYPES = ("float32", "float64", "bool", "int8", "int16", "int32", "int64", "uint8", "uint32", "uint64")
_ERRORS = (ValueError, ArithmeticError, RecursionError, msgspec.DecodeError)
_PIECE = 1 << 16
_decode_raw = msgspec.json.Decoder(msgspec.Raw).decode


def _read(raw: bytes, dtype: np.dtype):
    return outcome(read_numbers, raw, dtype, errors=_ERRORS)


def _read_every_way(choices: Choices, text: bytes, dtype: np.dtype):
    raw = outcome(lambda: bytes(parse(text, _decode_raw)), errors=_ERRORS)
    if raw is REFUSED:
        return REFUSED
    values = _read(raw, dtype)
    if raw.startswith(b"["):
        long = b"[" + b" " * SHORT_BYTES + raw[1:]
        in_pieces = raw.replace(b",", b" " * _PIECE + b",", 1 + choices.below(3))
        assert_same(values, _read(long, dtype), _read(in_pieces, dtype))
    count = 1 if values is REFUSED else len(values) or 1
    if (packed := list_packer(dtype, count)(raw)) is not None:
        assert_same(values, np.frombuffer(packed, dtype))
    return values


def check(choices: Choices) -> None:
    dtype = np.dtype(choices.pick(_DTYPES))
    values = choices.array(dtype).ravel()
    written = np.resize(values, _PIECE + choices.below(3)) if choices.one_in(64) else values
    assert_same(written, np.array(json.loads(orjson.dumps(write_numbers(written))), dtype))
    assert_same(values, _read_every_way(choices, saved_json(choices, values.tolist()), dtype))
    text = damaged_json(choices, values.tolist())
    if (read := _read_every_way(choices, text, dtype)) is not REFUSED:
        expected = json.loads(text)
        if not any(
            isinstance(each, str) for each in expected
        ):  # protobuf's spelling, which is msgspec's to read
            assert_same(read, np.array(expected, dtype))
