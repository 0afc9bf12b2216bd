"""The time from launch to the first right answer, and the memory of all of a server's processes."""

import time
from collections.abc import Sequence
from statistics import median

from benchmarks.peers import archives, ocr, ratios
from benchmarks.peers.compare import Bench
from benchmarks.peers.loads import Load, Row
from benchmarks.peers.servers import Contender
from benchmarks.report import table


def report(bench: Bench) -> None:
    cases = {
        "13 floats": lambda: (ratios.SMALL, ratios.SMALL_HTTP),
        "model.py": lambda: (ratios.HOSTED, ratios.SMALL_HTTP),
        "PP-OCR cls": lambda: (ocr.CLS.pair(), ocr.CLS.call()),
        "The same .mar": lambda: (archives.PAIR, archives.JSON_CALL),
    }
    rows = []
    for name in filter(bench.wants, cases):
        pair, call = cases[name]()
        row, ours, peers = Row(name, [call]), [], []
        with bench.checking(f"footprint of {name}"):
            for number in range(bench.rounds):
                with pair.ours(bench.server_flags) as server:
                    ours.append(_footprint(bench, row, server, with_memory=not number))
                if not bench.ours_only:
                    with pair.peer() as use:
                        peers.append(_footprint(bench, row, use(pair.candidates[0]), with_memory=not number))
            seconds = [median(each[0] for each in own) for own in (ours, peers) if own]
            megabytes = [own[0][1] for own in (ours, peers) if own]
            rows.append([name, pair.peer_name, *_cells(seconds, ".2f"), *_cells(megabytes, ",.0f")])
    head = ["Model", "Peer", "First answer, s", "Peer's", "Lower", "PSS, MB", "Peer's", "Lower"]
    note = "The peer has one instance or worker. Memory is read at rest, after a load of 16 clients."
    table("Start and memory", head, rows, note)


def _footprint(bench: Bench, row: Row, server: Contender, with_memory: bool) -> tuple[float, float]:
    Load(row, server)
    seconds = time.monotonic() - server.launched
    if with_memory:
        bench.ready(row, server)
    return seconds, server.megabytes()


def _cells(figures: Sequence[float], form: str) -> list[str]:
    if len(figures) == 1:
        return [format(figures[0], form), "", ""]
    return [*(format(each, form) for each in figures), "yes" if figures[0] < figures[1] else "no"]
