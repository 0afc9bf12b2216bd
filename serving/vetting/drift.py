"""How a candidate's answers differ from those that the live version gave to the same requests."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from serving.core.errors import Incompatible, Unfit
from serving.core.tensor import Array, NamedTensor
from serving.vetting.evidence import is_exact, magnitude, numbers

Answer = Sequence[NamedTensor]


def _pairs(live: Answer, candidate: Answer) -> list[tuple[str, Array, Array | None]]:
    """Clients fetch by alias: saving a model again may rename its outputs."""
    given = {output.name: output for output in candidate} | {output.alias: output for output in candidate}
    return [
        (old.alias, old.tensor.array, given[old.alias].tensor.array if old.alias in given else None)
        for old in live
    ]


def _gains(test: np.ufunc, old: Array, new: Array) -> bool:
    if is_exact(new):
        return False
    before, after = np.asarray(False if is_exact(old) else test(numbers(old))), test(numbers(new))
    return bool((after & ~(before if before.shape == after.shape else before.any())).any())


def check_for_nan(live: Answer, candidate: Answer) -> None:
    for name, old, new in _pairs(live, candidate):
        if new is not None and _gains(np.isnan, old, new):
            raise Unfit(f"output {name!r} has NaN where the live version's has none")


def check_outputs(live: Answer, candidate: Answer, is_real: bool) -> None:
    """An invented request does not show which outputs the clients use."""
    for name, old, new in _pairs(live, candidate):
        if new is None:
            if is_real:
                raise Incompatible(f"it has no output {name!r}, which clients get from the live version")
        elif is_real and (new.dtype, new.ndim) != (old.dtype, old.ndim):
            raise Incompatible(
                f"output {name!r} is {new.dtype} of shape {list(new.shape)}, "
                f"but the live version's is {old.dtype} of shape {list(old.shape)}"
            )
        elif _gains(np.isinf, old, new):
            raise Incompatible(f"output {name!r} is infinite where the live version's is not")


def measure_drift(answers: Sequence[tuple[Answer, Answer]]) -> tuple[float, str] | None:
    """The largest drift and its output, given pairs of the live version's answer and the candidate's.

    For floats it is the largest change, as a share of the output's range. For whole numbers and strings it
    is the share of elements that changed. Another shape counts as 1.
    """
    by_output: defaultdict[str, list[tuple[Array, Array]]] = defaultdict(list)
    for live, candidate in answers:
        for name, old, new in _pairs(live, candidate):
            if new is not None:
                by_output[name].append((old, new))
    return max(((_drift(pairs), name) for name, pairs in by_output.items()), default=None)


def _drift(pairs: Sequence[tuple[Array, Array]]) -> float:
    alike = [(old, new) for old, new in pairs if old.shape == new.shape]
    floor = float(len(alike) < len(pairs))
    if any(is_exact(old) or is_exact(new) for old, new in pairs):
        changed = sum(int(np.count_nonzero(old != new)) for old, new in alike)
        return max(floor, changed / max(1, sum(old.size for old, _ in alike)))
    with np.errstate(invalid="ignore", over="ignore"):
        change = max((magnitude(numbers(new) - numbers(old)) for old, new in alike), default=0.0)
    return max(floor, change / (max(magnitude(old) for old, _ in pairs) or change or 1.0))
