"""Throughput and latency against concurrency, a line for each batch size."""

import math
from collections.abc import Sequence
from pathlib import Path

from serving.commands.bench.results import Point
from serving.core.extras import require


def draw(model: str, points: Sequence[Point], file: Path) -> None:
    figure = require("matplotlib.figure", "bench").Figure(figsize=(10, 4.2), layout="constrained")
    rate, latency = figure.subplots(1, 2, sharex=True)
    for index, batch in enumerate(dict.fromkeys(point.batch for point in points)):
        own = sorted((point for point in points if point.batch == batch), key=lambda point: point.concurrency)
        clients, color = [point.concurrency for point in own], f"C{index}"
        rate.plot(
            clients, [point.rows_per_second for point in own], "o-", color=color, label=f"batch {batch}"
        )
        latency.plot(clients, [point.p50_ms or math.nan for point in own], "o-", color=color)
        latency.plot(clients, [point.p99_ms or math.nan for point in own], ".--", color=color, linewidth=1)
    for label, marker, marked in (
        ("requests failed", "x", [point for point in points if point.failed]),
        ("the client was the limit", "s", [point for point in points if point.client_limited]),
    ):
        if marked:
            places = zip(*((point.concurrency, point.rows_per_second) for point in marked), strict=True)
            rate.plot(
                *places, marker, color="black", fillstyle="none", markersize=12, label=label, clip_on=False
            )
    rate.set(title="Rows a second", ylim=(0, None))
    latency.set(title="Latency in ms: p50, and p99 dashed", ylim=(0, None))
    ticks = sorted({point.concurrency for point in points})
    for axes in (rate, latency):
        axes.set_xscale("log")
        axes.set_xticks(ticks, map(str, ticks))
        axes.set_xlabel("clients")
        axes.minorticks_off()
        axes.yaxis.set_major_formatter("{x:,.10g}")
        axes.grid(color="#e2e8f0")
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(model, weight="bold", parse_math=False)
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(file, dpi=120)
