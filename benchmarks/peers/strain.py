"""What happens at ten times a usual size, and at twice the peak load."""

import time
from pathlib import Path

import numpy as np

from benchmarks.peers import h2load, models
from benchmarks.peers.calls import MODEL, Unfit, infer_call
from benchmarks.peers.compare import Bench
from benchmarks.peers.loads import Row
from benchmarks.peers.models import TritonSettings
from benchmarks.peers.ratios import SMALL_HTTP
from benchmarks.peers.servers import Contender, TritonPair
from benchmarks.report import ms, table
from tests.support.triton import write_model

_ONE_INSTANCE = models.UNBATCHED[:1]
_QUEUE = 1024  # hotserve's default. The peer's is unbounded, so it is given the same.
# It sleeps, as a model on a GPU does, so that the generator has the cores to offer twice its peak.
_SLOW = models.LINEAR._replace(
    expression="time.sleep(0.001 * len(x)) or x @ W", setup=f"import time\n{models.LINEAR.setup}"
)


def report_growth(bench: Bench) -> None:
    cases = {
        "Growth: 600 KB both ways, binary": ("binary", models.DOUBLE, models.doubled, 150_528),
        "Growth: 15,000 floats both ways, JSON": ("JSON", models.DOUBLE, models.doubled, 15_000),
        "Growth: 1,000 strings both ways, binary": ("binary", models.UPPER, models.strings, 1000),
    }
    lines = []
    for name in filter(bench.wants, cases):
        encoding, model, make, count = cases[name]
        rows = [
            Row(f"{name}, {times}x", [infer_call(encoding, *make(count * times))], 1) for times in (1, 10)
        ]
        results = bench.compare(TritonPair(models.several({MODEL: model}, False), _ONE_INSTANCE), rows)
        if len(results) < len(rows):
            continue
        for index, server in enumerate(["hotserve", "Triton"][: len(results[0].megabytes)]):
            usual, large = (1 / (own.ours, own.peer)[index].rate for own in results)
            memory = (f"{own.megabytes[index]:,.0f}" for own in results)
            lines.append(
                [
                    name.removeprefix("Growth: "),
                    server,
                    ms(usual),
                    ms(large),
                    f"{large / usual:.1f}x",
                    *memory,
                ]
            )
    head = ["Usual size", "Server", "ms", "At 10x, ms", "Growth", "Peak PSS, MB", "At 10x, MB"]
    table("Ten times the size, one client", head, lines)


def report_overload(bench: Bench) -> None:
    if not bench.wants(name := "Twice the peak load"):
        return
    pair, row, lines = TritonPair(_write_slow, models.BATCHED[:1]), Row(name, [SMALL_HTTP], 32), []
    with bench.checking(name), pair.ours(bench.server_flags) as server:
        lines.append(["hotserve", *_overload(bench, row, server)])
    if not bench.ours_only:
        with bench.checking(f"{name}, Triton"), pair.start_peer(pair.candidates[0]) as server:
            lines.append([f"Triton, with a queue of {_QUEUE:,}", *_overload(bench, row, server)])
    head = ["Server", "Peak, /s", "Served at twice that, /s", "Refused", "Refusal's p50, ms", "p99, ms"]
    note = "The model takes 1 ms a row. Every request comes on a new connection, whether or not others wait."
    table(name, [*head, "PSS before, MB", "At most, MB"], lines, note)


def _write_slow(folder: Path, settings: TritonSettings | None) -> None:
    models.several({MODEL: _SLOW}, batching=True)(folder, settings)
    if settings:
        config = (folder / MODEL / "config.pbtxt").read_text()
        policy = f"dynamic_batching {{ default_queue_policy {{ max_queue_size: {_QUEUE} }} }}"
        write_model(folder, MODEL, config.replace("dynamic_batching {}", policy))


def _overload(bench: Bench, row: Row, server: Contender) -> list[str]:
    load = bench.ready(row, server)
    peak = load.measure(bench.seconds).rate
    seconds = 2 * _QUEUE / peak + 3 * bench.seconds  # the queue fills before anything is refused
    memory = [server.megabytes()]
    with h2load.paced(load.port, row.calls[0], load.sizes[0], 2 * peak, seconds) as finish:
        for _ in range(5):
            time.sleep(seconds / 5)
            memory.append(server.megabytes())
        replies = finish()
    load.verify()
    if others := set(replies.status.tolist()) - {200, 429, 503}:
        raise Unfit(f"replies had the statuses {others}")
    served = replies.status == 200
    while_offered = replies.sent + replies.latency <= replies.sent.max()
    rate = (served & while_offered).sum() / np.ptp(replies.sent)
    waits = ["", ""] if served.all() else map(ms, np.percentile(replies.latency[~served], (50, 99)))
    refused = f"{(~served).sum():,} of {served.size:,}"
    return [f"{peak:,.0f}", f"{rate:,.0f}", refused, *waits, f"{memory[0]:,.0f}", f"{max(memory):,.0f}"]
