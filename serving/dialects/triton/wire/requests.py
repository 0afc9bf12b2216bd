"""What a request asks for besides its inputs, whichever encoding carries it."""

from collections.abc import Mapping
from typing import TypeVar

from msgspec import Struct

from serving.core.errors import InvalidRequest, quote
from serving.core.request import Parameters, Request, SequenceStep

_Value = TypeVar("_Value", bool, int, str)
_KINDS = {bool: "true or false", int: "an integer that is not negative", str: "a string"}
_INTEGERS = range(-(2**63), 2**64)


class Window(Struct, frozen=True, gc=False):
    """A part of a region of shared memory."""

    region: str
    offset: int
    size: int


class Wish(Struct, frozen=True, gc=False):
    """How an output is to be sent."""

    binary: bool = False
    classes: int = 0
    window: Window | None = None


class Asked(Struct, gc=False):
    request: Request
    wishes: Mapping[str, Wish]  # by output
    binary: bool = False  # for outputs that have no wish
    wants_empty_final: bool = False


def read(parameters: Mapping[str, object], key: str, default: _Value) -> _Value:
    value = parameters.get(key, default)
    if type(value) is not type(default) or (isinstance(value, int) and not 0 <= value < 2**64):
        raise InvalidRequest(f"parameter {key!r} must be {_KINDS[type(default)]}")
    return value


def read_window(parameters: Mapping[str, object]) -> Window | None:
    if "shared_memory_region" not in parameters:
        return None
    if "shared_memory_byte_size" not in parameters:
        raise InvalidRequest("parameter 'shared_memory_region' needs 'shared_memory_byte_size'")
    return Window(
        read(parameters, "shared_memory_region", ""),
        read(parameters, "shared_memory_offset", 0),
        read(parameters, "shared_memory_byte_size", 0),
    )


def read_wish(name: str, parameters: Mapping[str, object], binary: bool) -> Wish:
    wish = Wish(
        read(parameters, "binary_data", binary),
        read(parameters, "classification", 0),
        read_window(parameters),
    )
    if wish.window and wish.classes:
        raise InvalidRequest(f"output {quote(name)} cannot have both shared memory and classification")
    return wish


_OWN_KEYS = frozenset(
    (
        *("sequence_id", "sequence_start", "sequence_end", "priority", "timeout"),
        *("binary_data_output", "triton_enable_empty_final_response"),
    )
)


def apply_parameters(asked: Asked, parameters: Parameters) -> None:
    """Takes the protocol's own parameters, and leaves the others for the model."""
    request = asked.request
    asked.binary = read(parameters, "binary_data_output", False)
    if len(parameters) == 1 and asked.binary:  # as the stock client sends by default
        return
    asked.wants_empty_final = read(parameters, "triton_enable_empty_final_response", False)
    request.priority = read(parameters, "priority", 0)
    request.queue_timeout = read(parameters, "timeout", 0) / 1e6
    key = parameters.get("sequence_id")
    key = key if isinstance(key, str) else read(parameters, "sequence_id", 0)
    start, end = read(parameters, "sequence_start", False), read(parameters, "sequence_end", False)
    if key:
        request.sequence = SequenceStep(key, start, end)
    others = {key: value for key, value in parameters.items() if key not in _OWN_KEYS}
    for key, value in others.items():
        if key.startswith("triton_"):
            raise InvalidRequest(f"parameter {quote(key)} is reserved, as are all that start with 'triton_'")
        if isinstance(value, int) and value not in _INTEGERS:
            raise InvalidRequest(f"parameter {quote(key)} does not fit in 64 bits")
    request.parameters = others or None
