"""An output's best classes, as text: the score, the index and perhaps a label."""

import math
from collections.abc import Sequence

import numpy as np

from serving.core.errors import InvalidRequest, quote
from serving.core.tensor import Array


def classify(name: str, scores: Array, count: int, labels: Sequence[bytes], is_batched: bool) -> Array:
    if scores.dtype.kind in "Ob":
        raise InvalidRequest(f"output {quote(name)} does not hold numbers, so it has no classification")
    is_batched &= scores.ndim > 0
    rows = scores.reshape(len(scores), math.prod(scores.shape[1:])) if is_batched else scores.reshape(1, -1)
    is_integer = rows.dtype.kind in "iu"
    if not is_integer:
        rows = rows.astype(np.float64)
    # Inverting the bits reverses the order of integers, even of unsigned ones.
    best = np.argsort(~rows if is_integer else -rows, axis=1, kind="stable")[:, :count]
    pattern = b"%d:%d" if is_integer else b"%f:%d"
    texts = [
        pattern % (score, index) + (b":" + labels[index] if index < len(labels) and labels[index] else b"")
        for score, index in zip(
            np.take_along_axis(rows, best, 1).ravel().tolist(), best.ravel().tolist(), strict=True
        )
    ]
    return np.array(texts, object).reshape(best.shape if is_batched else -1)
