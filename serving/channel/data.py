"""The messages between a router and a worker."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from serving.channel.arena import SHARE_FROM_BYTES, aligned
from serving.core import errors
from serving.core.request import Parameters, Request, Scope, SequenceStep
from serving.core.tensor import DTYPE_BY_NAME, NAME_BY_DTYPE, Lod, NamedTensor, Tensor, raw_bytes

_ERRORS = {kind.__name__: kind for kind in errors.ServingError.__subclasses__()}


WireError = tuple[str, str, str]


def error_to_wire(error: errors.ServingError | None) -> WireError | None:
    if error is None:
        return None
    kind = next((base.__name__ for base in type(error).__mro__ if base in _ERRORS.values()), "InternalError")
    # Users' exceptions may hold lone surrogates, which no wire carries.
    return kind, str(error).encode(errors="backslashreplace").decode(), error.code


def error_from_wire(wire: WireError) -> errors.ServingError:
    return _ERRORS[wire[0]](*wire[1:])


class WireTensor(Struct, array_like=True, gc=False):
    name: str
    alias: str
    dtype: str
    shape: tuple[int, ...]
    lod: Lod
    data: memoryview | int | list[bytes]  # the elements, their offset in shared memory, or strings


class Message(Struct, array_like=True, tag=True, gc=False):
    id: int


class Run(Message):
    inputs: list[WireTensor]
    outputs: Sequence[str]
    deadline: float
    alone: bool  # a retry: the worker runs nothing beside it, so that a second death has one suspect
    payload: bytes | None
    parameters: Parameters | None
    sequence: SequenceStep | None
    pin: int | None  # the router's number for the sequence, if the model keeps sequences
    name: str
    priority: int
    queue_timeout: float
    scope: Scope | None
    room: tuple[int, int] | None = None  # the offset and size of shared memory for its large outputs
    mark: int | None = None  # the offset of a byte of shared memory, to set before it is run


class Cancel(Message):
    pass


class Unpin(Message):
    """No more requests of the sequence with this pin will come."""


class Started(Message):
    """Sent only for a request that runs alone."""


class TakesBundles(Message):
    """A worker's first message, if it does."""

    rows: int


class Reply(Message):
    outputs: list[WireTensor]
    payload: bytes | None
    run_started_us: int
    run_ended_us: int
    last: bool  # stands for an `End` without an error
    parameters: Parameters | None = None
    rows: int = 1
    batch_rows: int = 0  # of the batch, in one reply of each


class End(Message):
    error: WireError | None


ToWorker = Run | Cancel | Unpin
FromWorker = TakesBundles | Started | Reply | End


def to_wire(name: str, alias: str, tensor: Tensor, offset: int | None = None) -> WireTensor:
    array = tensor.array
    dtype = NAME_BY_DTYPE[array.dtype]
    data: Any
    if offset is not None:
        data = offset
    elif dtype == "object":
        data = array.ravel().tolist()
    else:
        data = raw_bytes(array)
    return WireTensor(name, alias, dtype, array.shape, tensor.lod, data)


def from_wire(wire: WireTensor, shared_memory: memoryview | None = None) -> Tensor:
    data, dtype = wire.data, DTYPE_BY_NAME[wire.dtype]
    if type(data) is list:
        return Tensor(np.array(data, dtype).reshape(wire.shape), wire.lod)
    if type(data) is int:
        assert shared_memory is not None
        return Tensor(np.ndarray(wire.shape, dtype, shared_memory, data), wire.lod)
    return Tensor(np.ndarray(wire.shape, dtype, data), wire.lod)  # type: ignore[arg-type]


def new_run(
    run_id: int, request: Request, inputs: list[WireTensor], deadline: float, alone: bool, pin: int | None
) -> Run:
    return Run(
        run_id,
        inputs,
        request.outputs,
        deadline,
        alone,
        request.payload,
        request.parameters,
        request.sequence,
        pin,
        request.name,
        request.priority,
        request.queue_timeout,
        request.scope,
    )


def all_to_wire(tensors: Sequence[NamedTensor]) -> list[WireTensor]:
    return [to_wire(each.name, each.alias, each.tensor) for each in tensors]


def all_to_room(tensors: Sequence[NamedTensor], room: memoryview) -> list[WireTensor]:
    """Copies the large ones there, as far as they fit. Their offsets count from its start."""
    wires, used = [], 0
    for each in tensors:
        array, offset = each.tensor.array, None
        if SHARE_FROM_BYTES <= array.nbytes <= len(room) - used and not array.dtype.hasobject:
            np.ndarray(array.shape, array.dtype, room, used)[...] = array
            offset, used = used, used + aligned(array.nbytes)
        wires.append(to_wire(each.name, each.alias, each.tensor, offset))
    return wires


def all_from_wire(wires: Sequence[WireTensor], room: memoryview | None = None) -> list[NamedTensor]:
    return [NamedTensor(wire.name, wire.alias, from_wire(wire, room)) for wire in wires]


class _StoredRequest(Struct, array_like=True):
    inputs: list[WireTensor]
    outputs: Sequence[str]
    coerce: bool
    payload: bytes | None
    parameters: Parameters | None


def pack_request(request: Request) -> bytes:
    """A copy of what the client asked, for vetting to replay on other versions."""
    inputs = all_to_wire(request.inputs)
    return msgspec.msgpack.encode(
        _StoredRequest(inputs, request.outputs, request.coerce, request.payload, request.parameters)
    )


def unpack_request(packed: bytes) -> Request:
    stored = msgspec.msgpack.decode(packed, type=_StoredRequest)
    inputs = all_from_wire(stored.inputs)
    return Request("", inputs, stored.outputs, "", stored.payload, stored.parameters, coerce=stored.coerce)


def pack_answer(outputs: Sequence[NamedTensor]) -> bytes:
    return msgspec.msgpack.encode(all_to_wire(outputs))


def unpack_answer(packed: bytes) -> list[NamedTensor]:
    return all_from_wire(msgspec.msgpack.decode(packed, type=list[WireTensor]))
