"""Outcomes in a form that `==` can compare."""

from collections.abc import Callable

import msgspec
import numpy as np

from serving.core.errors import InvalidRequest, TooLarge

REFUSED = "refused"
# A field that no message of ours has. It makes one long enough for its arrays to bypass the library.
PROTOBUF_PADDING = b"\x7a\x80\x80\x01" + bytes(1 << 14)


def plain(value: object) -> object:
    """Floats are compared by their text, so that NaN equals NaN and the zeros differ."""
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return "object", value.shape, value.ravel().tolist()
        with np.errstate(invalid="ignore"):
            if value.dtype.kind == "c":
                return value.dtype.name, plain(np.array(value.real)), plain(np.array(value.imag))
            return value.dtype.name, value.shape, np.isnan(value).tobytes(), value[value == value].tobytes()
    if isinstance(value, msgspec.Struct):
        return type(value).__name__, plain(msgspec.structs.astuple(value))
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, memoryview):
        return bytes(value)
    return repr(value) if isinstance(value, float | bool) else value


def outcome(decode: Callable, *arguments: object, errors: tuple = (InvalidRequest, TooLarge)):
    """Any error but the documented ones escapes, and fails the target."""
    try:
        return decode(*arguments)
    except errors as error:
        str(error).encode()  # it must be fit for a reply
        return REFUSED


def assert_same(first: object, *others: object) -> None:
    expected = plain(first)
    for other in others:
        assert plain(other) == expected, f"{first!r:.1000} differs from {other!r:.1000}"
