"""JSON that is mostly long lists of numbers, among which NaN and Infinity may stand bare."""

import json
import math
import re
import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
import numpy as np
import orjson
import simdjson
from msgspec import Raw
from msgspec.json import Decoder

from serving.core.dialect import Bytes
from serving.core.tensor import Array

_Message = TypeVar("_Message")

# Long lists are converted in pieces, which stay in the cache and let go of the GIL in between.
_PIECE_BYTES = 1 << 16
_PIECE_VALUES = 1 << 16
SHORT_BYTES = 1024  # simdjson repays its start from here on
_FEW_VALUES = 16
_STRING_OR_NON_FINITE = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|(-?Infinity|NaN)')
_LISTS = {"f": list[float], "i": list[int], "u": list[int], "b": list[bool]}  # by a dtype's kind
_PLAIN_DECODERS: dict[str, Decoder[Any]] = {kind: Decoder(own) for kind, own in _LISTS.items()}
_LIST_DECODERS: dict[str, Decoder[Any]] = {kind: Decoder(own, strict=False) for kind, own in _LISTS.items()}


def parse(body: Bytes, decode: Callable[[Bytes], _Message]) -> _Message:
    try:
        return decode(body)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        text = bytes(body)
        if (encoding := json.detect_encoding(text)) != "utf-8":  # Windows writes byte order marks and UTF-16
            text = text.decode(encoding).encode()
        if b"NaN" in text or b"Infinity" in text:
            return decode(_quote_non_finite(text))
        return decode(text)


def _quote_non_finite(text: bytes) -> bytearray:
    """Not `re.sub`, which would keep two hundred bytes for every match."""
    quoted, start = bytearray(), 0
    for found in _STRING_OR_NON_FINITE.finditer(text):
        if found[2]:
            quoted += b'%b"%b"' % (text[start : found.start()], found[2])
            start = found.end()
    quoted += text[start:]
    return quoted


def read_numbers(raw: Raw | bytes, dtype: np.dtype[Any]) -> Array:
    if len(raw) < SHORT_BYTES:
        values = _LIST_DECODERS[dtype.kind].decode(raw)
        try:
            # Unlike numpy, this checks the range without a change of its error state, which is slow.
            return np.frombuffer(_packer(len(values), dtype)(*values), dtype)
        except (struct.error, OverflowError):
            pass
    return _read_any(raw, dtype)


def list_packer(dtype: np.dtype[Any], count: int) -> Callable[[Raw | bytes], bytes | None]:
    """Gives the elements of a flat list of just so many plain numbers, and None for any other."""
    decode, pack = _PLAIN_DECODERS[dtype.kind].decode, _packer(count, dtype)

    def read(raw: Raw | bytes) -> bytes | None:
        try:
            return pack(*decode(raw))
        except (msgspec.DecodeError, struct.error, OverflowError):
            return None

    return read


@lru_cache(1024)
def _packer(count: int, dtype: np.dtype[Any]) -> Callable[..., bytes]:
    code = {"i8": "q", "u8": "Q"}.get(dtype.str[1:], dtype.char)
    return struct.Struct(f"<{count}{code}").pack


@np.errstate(over="raise")
def _read_any(raw: Raw | bytes, dtype: np.dtype[Any]) -> Array:
    decode = _LIST_DECODERS[dtype.kind].decode
    text = bytes(raw)
    # simdjson is several times quicker, but would flatten nested lists, and reads no quoted number.
    plain = dtype.kind == "f" and text.rfind(b"[") == 0 and b'"' not in text
    arrays = [np.array(_read_floats(piece) if plain else decode(piece), dtype) for piece in _split_list(text)]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _read_floats(text: bytes) -> object:
    try:
        return np.frombuffer(simdjson.Parser().parse(text).as_buffer(of_type="d"))  # type: ignore[union-attr]
    except (TypeError, ValueError, RuntimeError):
        # A list must not fare worse for being long: msgspec reads huge integers, and words errors better.
        return _LIST_DECODERS["f"].decode(text)


def _split_list(text: bytes) -> Iterator[bytes]:
    start, opening = 0, b""
    while (comma := text.find(b",", start + _PIECE_BYTES)) >= 0:
        yield b"%b%b]" % (opening, text[start:comma])
        start, opening = comma + 1, b"["
    yield opening + text[start:]


def write_numbers(values: Array) -> object:
    """For orjson. `values` is flat."""
    if len(values) <= _FEW_VALUES and math.isfinite(sum(few := values.tolist())):
        return few
    if len(values) <= _PIECE_VALUES:
        return orjson.Fragment(_write_numbers(values))
    pieces = (values[start : start + _PIECE_VALUES] for start in range(0, len(values), _PIECE_VALUES))
    return orjson.Fragment(b"[%b]" % b",".join(_write_numbers(piece)[1:-1] for piece in pieces))


def _write_numbers(values: Array) -> bytes:
    # A copy, since orjson needs aligned memory. Floats are widened to double, as brpc and Triton do.
    aligned = values.astype(np.float64 if values.dtype.kind == "f" else values.dtype)
    text = orjson.dumps(aligned, option=orjson.OPT_SERIALIZE_NUMPY)
    if ord("n") in text:  # orjson has written null for NaN or an infinity
        return json.dumps(aligned.tolist(), separators=(",", ":")).encode()
    return text
