"""Latency while a model loads and its predecessor retires, at half of the peak rate."""

import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import onnx

from benchmarks.peers import h2load, ocr, ratios
from benchmarks.peers.calls import MODEL, Unfit
from benchmarks.peers.compare import Bench
from benchmarks.peers.loads import Load, Row
from benchmarks.report import ms, say, table

_TARGET = 2
_GAP_SECONDS = 0.05  # between one client's requests: a stall up to this long delays all that fall into it
_CONNECTING_SECONDS = 0.5
# Without probation the old worker retires at once, and so within the period that is timed.
_FLAGS = "--model-control-mode=explicit", f"--load-model={MODEL}", "--probation=0"


class _Swap(NamedTuple):
    seconds: float
    steady_p99: float
    p99: float
    worst: float
    rate: float


def report(bench: Bench) -> None:
    cases = {
        "13 floats": lambda: (ratios.SMALL, ratios.SMALL_HTTP),
        "PP-OCR cls": lambda: (ocr.CLS.pair(), ocr.CLS.call()),
    }
    rows = []
    for name in filter(bench.wants, cases):
        pair, call = cases[name]()
        with bench.checking(f"swaps of {name}"), pair.ours([*bench.server_flags, *_FLAGS]) as server:
            load = bench.ready(Row(name, [call]), server)
            rate = load.measure(bench.seconds).rate / 2
            swaps = [_swap(load, rate, 1.5 * bench.seconds) for _ in range(bench.rounds)]
            ratio = median(swap.p99 / swap.steady_p99 for swap in swaps)
            usual = _Swap(*map(median, zip(*swaps, strict=True)))
            times = map(ms, (usual.steady_p99, usual.p99, max(swap.worst for swap in swaps)))
            target = f"within {_TARGET}x{', missed' * (ratio > _TARGET)}"
            rates = f"{rate:,.0f}", f"{usual.rate:,.0f}"
            rows.append([name, *rates, f"{usual.seconds:.1f}", *times, f"{ratio:.2f}x", target])
    head = ["Model", "Offered, /s", "Served, /s", "Swap, s", "Steady p99, ms", "Swap's p99, ms", "Worst, ms"]
    note = "A swap lasts from the load call until the new version is tuned and the old worker has gone."
    table("Swaps at half of the peak rate", [*head, "Ratio", "Target"], rows, note)


def _swap(load: Load, rate: float, calm: float) -> _Swap:
    server, own = load.server, load.server.own
    _change(Path(own.model()["folder"]))
    before, limit = own.model()["version"], calm * 3 + 3
    with h2load.paced(
        load.port, load.row.calls[0], load.sizes[0], rate, _CONNECTING_SECONDS + calm + limit, _GAP_SECONDS
    ) as finish:
        time.sleep(_CONNECTING_SECONDS + calm)
        began = time.time()
        status, reply = own.call("POST", f"/v2/repository/models/{MODEL}/load")
        while not server.is_settled() and time.time() < began + limit:
            time.sleep(0.1)
        ended = time.time()
        replies = finish()
    if status != 200 or own.model()["version"] == before:
        raise Unfit(f"the new version did not go live: {reply}")
    if failed := np.count_nonzero(replies.status != 200):
        raise Unfit(f"{failed} requests failed")
    if ended > began + limit:
        say(f"the swap outlasted the load, so only its first {limit:g} s were timed")
    server.settle(lambda: load.warm(0.1))
    server.rest()
    load.verify()
    steady = replies.latency[(replies.sent > began - calm) & (replies.sent < began)]
    during = replies.latency[(replies.sent >= began) & (replies.sent < ended)]
    p99s = (float(np.percentile(each, 99)) for each in (steady, during))
    return _Swap(ended - began, *p99s, during.max(), during.size / min(ended - began, limit))


def _change(folder: Path) -> None:
    """A content that the server has not seen, with the same answers."""
    (file,) = folder.rglob("model.onnx")
    model = onnx.load(file)
    model.doc_string += "."
    onnx.save(model, file)
