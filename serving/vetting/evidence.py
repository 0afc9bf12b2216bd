"""The reference engine's answers, and how far other answers are from them."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from serving.core.options import Precision
from serving.core.tensor import Array, Tensors

# Shares of an output's range. A GPU's default allows TF32, which keeps 10 bits.
_CPU_TOLERANCE = 1e-4
_GPU_TOLERANCE = 5e-3
_LOWERED_TOLERANCES = {"fp16": 3e-2, "bf16": 1e-1, "int8": 2e-1}
# A few probes understate the worst error, so the median needs a margin: on OpenVINO, PP-OCR det is
# usually off by 4e-5, and by over 1e-4 on one image in ten.
USUAL_CPU_ERROR = 1.5e-5

# An output that moves less than this between very different inputs would match on any engine.
_MIN_MOVEMENT = 1e-2
_MIN_RANGE_SHARE = 0.1


class Probe(NamedTuple):
    inputs: Tensors
    expected: Tensors


def tolerance(precision: Precision, on_gpu: bool) -> float:
    return _LOWERED_TOLERANCES.get(precision, _GPU_TOLERANCE if on_gpu else _CPU_TOLERANCE)


def is_exact(array: Array) -> bool:
    return array.dtype.kind in "iubO"


def numbers(array: Array) -> Array:
    return (
        array
        if array.dtype.kind == "c" or array.dtype in (np.float32, np.float64)
        else array.astype(np.float32)
    )


def magnitude(array: Array) -> float:
    sizes = np.abs(numbers(array))
    return float(sizes.max(initial=0.0, where=np.isfinite(sizes)))


def difference(actual: Array, expected: Array) -> float:
    """The largest difference. Infinite where they differ in kind, rather than by rounding."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return math.inf
    if is_exact(expected):
        return 0.0 if np.array_equal(actual, expected) else math.inf
    actual, expected = numbers(actual), numbers(expected)
    finite = np.isfinite(expected)
    if not finite.all():
        if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
            return math.inf
        actual, expected = actual[finite], expected[finite]
    largest = float(np.abs(actual - expected).max(initial=0.0))
    return math.inf if math.isnan(largest) else largest


def overflows(actual: Tensors, probe: Probe) -> bool:
    def is_finite(array: Array) -> bool:
        return is_exact(array) or bool(np.isfinite(numbers(array)).all())

    return any(
        is_finite(tensor.array) > is_finite(actual[name].array) for name, tensor in probe.expected.items()
    )


def _movement(name: str, first: Probe, second: Probe) -> float:
    ours, theirs = first.expected[name].array, second.expected[name].array
    if ours.shape == theirs.shape:
        return difference(ours, theirs)
    # A shape that follows the input's says nothing. One that follows its values, as a detector's, does.
    forms = [
        {key: (own.array.shape, own.lod) for key, own in each.inputs.items()} for each in (first, second)
    ]
    if forms[0] != forms[1]:
        return 0.0
    return math.inf if ours.dtype.hasobject else max(magnitude(ours), magnitude(theirs))


class Evidence:
    def __init__(self, lifelike: Sequence[Probe], very_different: Sequence[Probe]) -> None:
        self.lifelike = lifelike
        self.probes = probes = [*lifelike, *very_different]
        self._ranges = {
            name: max(magnitude(probe.expected[name].array) for probe in probes)
            for name, tensor in probes[0].expected.items()
            if not is_exact(tensor.array)
        }

    def unproven_output(self) -> str | None:
        """An output that was empty or near-constant, and so can show no fault."""
        for name in self.probes[0].expected:
            floor = _MIN_MOVEMENT * max(1.0, self._ranges.get(name, 0.0))
            if not any(_movement(name, *pair) > floor for pair in combinations(self.probes, 2)):
                return name
        return None

    def error(self, actual: Tensors, probe: Probe) -> float:
        """The worst output's error, as a share of its range.

        The range is this answer's own, so that a probe with large outputs excuses nothing elsewhere. It
        has a floor, since an answer near zero is the difference of larger, rounded numbers.
        """
        worst = 0.0
        for name, expected in probe.expected.items():
            if name not in actual or actual[name].lod != expected.lod:
                return math.inf
            if gap := difference(actual[name].array, expected.array):
                if math.isinf(gap):
                    return math.inf
                scale = max(magnitude(expected.array), _MIN_RANGE_SHARE * self._ranges[name])
                worst = max(worst, gap / scale if scale else math.inf)
        return worst
