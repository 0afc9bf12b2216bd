"""A bar chart of the ratios, with their targets."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from benchmarks.peers.compare import Result

_MET, _MISSED, _INK, _FAINT = "#2b6cb0", "#dd8a2e", "#1a202c", "#718096"
_TICKS = (0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)
_TARGET = {"marker": "|", "markersize": 15, "markeredgewidth": 2, "color": _INK, "linestyle": ""}


def draw(results: Sequence[Result], machine: str, file: Path) -> None:
    """The scale is logarithmic and bars start at parity, so half as fast looks as bad as twice is good."""
    bars = [(own, own.ratio, own.target) for own in results if own.ratio and own.target]
    if not bars:
        raise SystemExit("there is no ratio with a target to draw")
    figure = Figure(figsize=(9, 1.5 + 0.3 * len(bars)), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("log")
    for place, (own, ratio, target) in enumerate(bars):
        axes.barh(place, ratio - 1, 0.62, left=1, color=_MET if ratio >= target else _MISSED)
        axes.plot(target, place, **_TARGET)
        margin = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points", "va": "center"}
        axes.annotate(f"{ratio:.2f}x", (1, place), (42, 0), ha="right", weight="bold", color=_INK, **margin)
        axes.annotate(own.peer_name, (1, place), (50, 0), color=_FAINT, **margin)
    values = [1, *(value for _, *pair in bars for value in pair)]
    axes.set_xticks(_TICKS, [f"{tick:g}x" for tick in _TICKS])
    axes.set_yticks(range(len(bars)), [own.name for own, *_ in bars])
    axes.set(xlim=(min(values) / 1.15, max(values) * 1.15), ylim=(len(bars) - 0.4, -0.6), axisbelow=True)
    axes.set_xlabel(machine, color=_FAINT)
    axes.minorticks_off()
    axes.axvline(1, color=_INK, linewidth=0.8)
    axes.grid(axis="x", color="#e2e8f0")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.suptitle("hotserve's requests a second, as a multiple of the peer's", weight="bold")
    keys = [Patch(color=_MET), Patch(color=_MISSED), Line2D([], [], **_TARGET)]
    figure.legend(
        keys, ["Target met", "Target missed", "Target"], loc="outside lower center", ncols=3, frameon=False
    )
    # The same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "hotserve"}):
        figure.savefig(file, metadata={"Date": None})
