"""A client sends one request again and again, with other values. A *form* is what stays the same.

A form is cut from a request that has been decoded and answered, so a body that fits it needs no decoding
but that of its values. One that does not fit is left to the codecs, which also word every error.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from serving.core.dialect import Bytes
from serving.core.json_numbers import list_packer
from serving.core.tensor import NamedTensor, Tensor
from serving.dialects.triton.wire.inference import Decoded
from serving.dialects.triton.wire.requests import Asked

MAX_FORM_BYTES = 4096

Span = tuple[int, int]
Values = Sequence[bytes]  # each input's elements


class Form:
    def __init__(self, asked: Asked, body: bytes, spans: Sequence[Span], is_text: bool) -> None:
        """`spans` tell where each input's values lie in the body: as JSON lists, or as they are."""
        arrays = {given.name: given.tensor.array for given in asked.request.inputs}
        self._asked = replace(asked, request=replace(asked.request, inputs=(), bundle_fate=""))
        self._inputs = [(name, array.dtype, array.shape) for name, array in arrays.items()]
        self._packers: list[Callable[[bytes], bytes | None]] = []
        pattern, position = b"", 0
        for array, (start, end) in zip(arrays.values(), spans, strict=True):
            pattern += re.escape(body[position:start])
            if is_text:
                pattern += rb"(\[[^\]]*\])"
                self._packers.append(list_packer(array.dtype, array.size))
            else:
                pattern += b"(.{%d})" % array.nbytes
            position = end
        self._match = re.compile(pattern + re.escape(body[position:]), re.DOTALL).fullmatch

    def values_in(self, body: Bytes) -> Values | None:
        found = self._match(body)
        if found is None or not self._packers:
            return found and found.groups()
        values = []
        for number, pack in enumerate(self._packers, 1):
            if (packed := pack(found[number])) is None:
                return None
            values.append(packed)
        return values

    def filled(self, parts: Sequence[Values]) -> Decoded:
        """One request, with the rows of all the parts."""
        count, inputs = len(parts), []
        for (name, dtype, shape), values in zip(self._inputs, zip(*parts, strict=True), strict=True):
            array = np.ndarray((count * shape[0], *shape[1:]), dtype, b"".join(values))
            inputs.append(NamedTensor(name, "", Tensor(array)))
        asked = self._asked
        return Decoded(replace(asked, request=replace(asked.request, inputs=inputs, parts=count)), [])


def is_plain(asked: Asked) -> bool:
    """Whether its values are numbers in the body, and all that sets it apart from the next request."""
    request = asked.request
    return (
        not (request.name or request.parameters or request.sequence)
        and all(given.tensor.array.dtype.kind in "fiu" for given in request.inputs)
        and not any(wish.classes or wish.window for wish in asked.wishes.values())
    )
