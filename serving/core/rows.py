"""Which inputs may share a batch, and how a batch's outputs go back to them."""

from collections.abc import Hashable, Sequence

from serving.core.tensor import Tensor, Tensors


def batch_kind(inputs: Tensors) -> tuple[Hashable, int]:
    """A key that is equal for inputs that can be stacked, and their rows. (None, 0) if they cannot be."""
    key = []
    rows = 0
    for name, tensor in inputs.items():
        array = tensor.array
        shape = array.shape
        if tensor.lod or not shape or not shape[0] or (rows and shape[0] != rows):
            return None, 0
        rows = shape[0]
        key.append((name, array.dtype, shape[1:]))
    return (key[0] if len(key) == 1 else frozenset(key), rows) if rows else (None, 0)


def split_rows(outputs: Tensors, rows: Sequence[int]) -> list[Tensors] | None:
    """Each part's own rows. None unless every output has exactly one row for each input row."""
    total = sum(rows)
    parts: list[Tensors] = [{} for _ in rows]
    for name, tensor in outputs.items():
        array, start = tensor.array, 0
        if tensor.lod or array.shape[:1] != (total,):
            return None
        for part, count in zip(parts, rows, strict=True):
            part[name] = Tensor(array[start : start + count])
            start += count
    return parts
