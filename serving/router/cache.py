"""Answers that are kept for requests that repeat."""

import hashlib

import msgspec
from cachetools import LRUCache

from serving.channel.data import pack_request
from serving.core.request import Request, Response
from serving.core.tensor import NamedTensor, Tensor

_ENTRY_OVERHEAD_BYTES = 1024


def _size(response: Response) -> int:
    arrays = [output.tensor.array for output in response.outputs]
    strings = sum(len(string) for array in arrays if array.dtype.hasobject for string in array.flat)
    return (
        _ENTRY_OVERHEAD_BYTES + len(response.payload or b"") + strings + sum(array.nbytes for array in arrays)
    )


class ResponseCache:
    """The version is part of the key, so a swap never shows an old answer."""

    def __init__(self, size: int) -> None:
        self._responses: LRUCache[bytes, Response] = LRUCache(size, _size)

    @staticmethod
    def key(request: Request, version: str) -> bytes:
        return hashlib.sha256(pack_request(request)).digest() + version.encode()

    def get(self, key: bytes) -> Response | None:
        return self._responses.get(key)

    def put(self, key: bytes, response: Response) -> None:
        if _size(response) <= self._responses.maxsize:
            # Copied, since a view would keep its whole frame alive.
            outputs = [
                NamedTensor(output.name, output.alias, Tensor(output.tensor.array.copy(), output.tensor.lod))
                for output in response.outputs
            ]
            self._responses[key] = msgspec.structs.replace(response, outputs=outputs)
