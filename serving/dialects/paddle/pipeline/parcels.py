"""An op's result on its way to the next op's worker: a pickle, with its large arrays as tensors of their own,
so that they go through shared memory. Only a worker makes one, and only a worker opens one."""

import pickle

import numpy as np

from serving.core.tensor import NamedTensor, Tensor, Tensors
from serving.dialects.paddle.pipeline.channel import ChannelData

_APART_FROM_BYTES = 1 << 14


def _name(op: str, index: int) -> str:
    return f"op {index} {op}"


def pack(op: str, result: ChannelData, copy: bool) -> list[NamedTensor]:
    """`copy` is for arrays that the op may reuse before the reply is sent."""
    apart: list[memoryview | bytes] = []

    def is_inline(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes >= _APART_FROM_BYTES:
            apart.append(bytes(raw) if copy else raw)
        return raw.nbytes < _APART_FROM_BYTES

    parts = [pickle.dumps(result, 5, buffer_callback=is_inline), *apart]
    return [
        NamedTensor(_name(op, i), "", Tensor(np.frombuffer(part, np.uint8))) for i, part in enumerate(parts)
    ]


def unpack(op: str, inputs: Tensors) -> ChannelData:
    parts: list[memoryview] = []
    while tensor := inputs.get(_name(op, len(parts))):
        parts.append(tensor.array.data)
    result: ChannelData = pickle.loads(parts[0], buffers=parts[1:])
    return result
