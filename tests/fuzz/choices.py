"""Turns a fuzzer's bytes into decisions, so that hypothesis and atheris can drive the same target."""

import io
import math
from collections.abc import Sequence

import numpy as np

_CHARACTERS = 'ab_0 ,:"\\[]{}%&=+;/é图😀'
_FLOATS = (0.0, -0.0, 1.0, 0.1, -2.5, 1e-45, 65504.0, 3.4028234e38, 1e300, math.inf, -math.inf, math.nan)


class Choices:
    """Once the bytes run out, each decision is the simplest one."""

    def __init__(self, data: bytes) -> None:
        self._read = io.BytesIO(data).read

    def below(self, limit: int) -> int:
        return int.from_bytes(self._read((limit.bit_length() + 7) // 8), "little") % limit

    def one_in(self, odds: int) -> bool:
        return self.below(odds) == odds - 1

    def pick(self, options: Sequence):
        return options[self.below(len(options))]

    def several(self, make, most: int, least: int = 0) -> list:
        return [make() for _ in range(least + self.below(most - least + 1))]

    def blob(self, most: int = 16) -> bytes:
        return self._read(self.below(most + 1))

    def text(self) -> str:
        words = (*_CHARACTERS, "NaN", "-Infinity")
        return "".join(self.several(lambda: self.pick(words), 4))

    def number(self, dtype: np.dtype):
        if dtype.kind == "b":
            return self.one_in(2)
        if self.one_in(2):
            return np.frombuffer(self._read(dtype.itemsize).ljust(dtype.itemsize, b"\0"), dtype)[0]
        if dtype.kind in "iu":
            return self.pick((0, 1, 127, np.iinfo(dtype).min, np.iinfo(dtype).max))
        return self.pick(_FLOATS)

    def array(self, dtype, as_text: bool = False) -> np.ndarray:
        """A long one repeats a few values. The sizes lie on both sides of the codecs' thresholds."""
        dtype = np.dtype(dtype)
        shape = self.several(lambda: self.pick((1, 2, 3, 2, 1, 0)), 3)
        if self.one_in(8):
            shape = [*shape[:1], self.pick((17, 33, 257, 300, 2100))]
        if dtype.hasobject:
            values = self.several(lambda: self.text().encode() if as_text else self.blob(), 4, 1)
        else:
            values = self.several(lambda: self.number(dtype), 4, 1)
        with np.errstate(all="ignore"):
            return np.resize(np.array(values, dtype), math.prod(shape)).reshape(shape)

    def damaged(self, data: bytes, words: Sequence[bytes] = (b"\0", b"\x80", b"\xff" * 9)) -> bytes:
        """A few edits, most of them near an end, where a long message has its structure."""
        for _ in range(1 + self.below(3)):
            offset = self.below(min(len(data), self.pick((255, 1 << 20))) + 1)
            start = len(data) - offset if self.one_in(3) else offset
            new = self.pick(words) if self.one_in(2) else self.blob(self.pick((1, 1, 4, 64)))
            data = data[:start] + new + data[start + self.pick((len(new), 0, 1, 4, len(data))) :]
        return data

    def split(self, data: bytes) -> list[bytes]:
        """As a socket might deliver it."""
        pieces, start = [], 0
        for size in self.several(lambda: 1 + self.below(self.pick((2, 16, 200, 20_000))), 24):
            pieces.append(data[start : start + size])
            start += size
        return [piece for piece in (*pieces, data[start:]) if piece]
