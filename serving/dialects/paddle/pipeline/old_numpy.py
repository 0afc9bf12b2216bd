"""Puts back, in an op's worker, what scripts for Paddle Serving rely on and numpy has since changed."""

from typing import Any

import numpy as np


def restore() -> None:
    from_text = np.fromstring

    def fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> Any:
        if sep:
            return from_text(string, dtype, count, sep=sep)
        return np.frombuffer(string.encode() if isinstance(string, str) else string, dtype, count).copy()

    vars(np).update(fromstring=fromstring, int=int, float=float, object=object, str=str)
    np.set_printoptions(legacy="1.25")  # replies are often made with `str`: 0.5, and not np.float32(0.5)
