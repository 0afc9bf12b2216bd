"""Paddle's LoD offsets, which this protocol lacks: those of `x` travel as a tensor named `x.lod`."""

from collections.abc import Iterator, Sequence

import numpy as np

from serving.core.errors import InvalidRequest, quote
from serving.core.request import Request
from serving.core.tensor import NamedTensor, Tensor
from serving.dialects.triton.wire.models import LOD_SUFFIX

_MAX_OFFSETS = 1 << 20


def fold_lod(request: Request) -> None:
    tensors = {given.name: given.tensor for given in request.inputs}
    inputs = []
    for given in request.inputs:
        owner = given.name.endswith(LOD_SUFFIX) and tensors.get(given.name.removesuffix(LOD_SUFFIX))
        offsets = given.tensor.array
        if not owner:
            inputs.append(given)
        elif offsets.ndim == 1 and offsets.dtype.kind in "iu" and len(offsets) <= _MAX_OFFSETS:
            owner.lod = (tuple(offsets.tolist()),)
        else:
            raise InvalidRequest(
                f"input {quote(given.name)} must be a vector of up to {_MAX_OFFSETS} integers"
            )
    request.inputs = inputs
    request.outputs = [name.removesuffix(LOD_SUFFIX) for name in request.outputs]


def unfold_lod(outputs: Sequence[NamedTensor]) -> Iterator[NamedTensor]:
    for output in outputs:
        yield output
        if output.tensor.lod:
            offsets = Tensor(np.array(output.tensor.lod[0], np.int32))
            yield NamedTensor((output.alias or output.name) + LOD_SUFFIX, "", offsets)
