"""Times rows on hotserve and on a peer, in alternating rounds, after a trial of the peer's settings."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from http.client import HTTPException
from statistics import median
from typing import Any

from benchmarks.peers.calls import Unfit
from benchmarks.peers.loads import Figure, Load, Row
from benchmarks.peers.servers import Contender, Pair
from benchmarks.report import Faults, say, table

_ENGINE_TARGET = 0.9


@dataclass
class Result:
    name: str
    target: float | None
    ours: Figure
    peer: Figure | None = None
    peer_name: str = ""
    settings: str = ""
    ratios: Sequence[float] = ()  # of each round
    megabytes: Sequence[float] = ()  # ours and the peer's, at their highest under load

    @property
    def ratio(self) -> float | None:
        return self.ours.rate / self.peer.rate if self.peer else None


@dataclass
class Bench:
    """One run's options and findings."""

    seconds: float
    rounds: int
    only: Sequence[str] = ()
    ours_only: bool = False
    server_flags: Sequence[str] = ()
    faults: Faults = field(default_factory=Faults)

    def wants(self, name: str) -> bool:
        return not self.only or any(part.lower() in name.lower() for part in self.only)

    @contextlib.contextmanager
    def checking(self, name: str) -> Iterator[None]:
        """A bad reply, or a server that does not start, is a fault, and the other rows go on."""
        try:
            yield
        except (Unfit, OSError, HTTPException, AssertionError) as error:
            self.faults.add(f"{name}: {error}")

    def ready(self, row: Row, server: Contender) -> Load:
        load = Load(row, server)
        server.settle(lambda: load.warm(0.1))
        server.rest()
        load.warm(self.seconds * 0.4)
        return load

    def compare(self, pair: Pair, rows: Sequence[Row]) -> list[Result]:
        rows, results = [row for row in rows if self.wants(row.name)], []
        if not rows:
            return []
        with self.checking(rows[0].name), contextlib.ExitStack() as stack:
            has_peer = pair.candidates and not self.ours_only
            use = stack.enter_context(pair.peer()) if has_peer else None
            best = self._trial(pair, use, rows) if use else {}
            for flags in dict.fromkeys(row.our_flags for row in rows):
                with pair.ours([*self.server_flags, *flags]) as ours:
                    for row in (row for row in rows if row.our_flags == flags):
                        with self.checking(row.name):
                            peers = [use(best[row.name])] if use and row.name in best else []
                            result, *others = self._alternate(row, [ours, *peers])
                            if peers:
                                result.peer_name, result.settings = pair.peer_name, str(best[row.name])
                            results += [result, *others]
        return results

    def _alternate(self, row: Row, servers: Sequence[Contender]) -> list[Result]:
        """The first server is ours, and the second, if any, its peer."""
        loads = [self.ready(row, server) for server in servers]
        timers = [load.measure for load in loads] + ([row.engine_alone] if row.engine_alone else [])
        ours, *others = zip(
            *([time(self.seconds) for time in timers] for _ in range(self.rounds)), strict=True
        )
        result = _result(row.name, row.target, ours, others[0] if len(loads) > 1 else ())
        result.megabytes = [load.peak_megabytes(self.seconds / 5) for load in loads]
        for load in loads:
            load.verify()
        figures = filter(None, (result.ours, result.peer))
        say(f"{row.name}: " + " against ".join(f"{_rate(own)}/s at {_cpu(own)} µs" for own in figures))
        if not row.engine_alone:
            return [result]
        alone = _result(f"{row.name}, against the engine alone", _ENGINE_TARGET, ours, others[-1])
        return [result, replace(alone, peer_name="No server")]

    def _trial(self, pair: Pair, use: Callable[[Any], Contender], rows: Sequence[Row]) -> dict[str, Any]:
        if pair.warm_up:
            with self.checking(f"warming {pair.peer_name}"):
                Load(rows[0], use(pair.candidates[0])).warm(pair.warm_up * self.seconds)
        if len(pair.candidates) == 1:
            return {row.name: pair.candidates[0] for row in rows}
        rates: dict[tuple[int, int, bool], dict[Any, float]] = {}
        for settings in pair.candidates:
            for row in rows:
                if settings not in (tried := rates.setdefault(_work(row), {})):
                    with self.checking(f"{row.name}, {pair.peer_name} with {settings}"):
                        load = Load(row, use(settings))
                        load.server.rest()
                        load.warm(self.seconds * 0.15)
                        tried[settings] = load.measure(self.seconds * 0.5).rate
                        say(f"  {row.name}, {pair.peer_name} with {settings}: {tried[settings]:,.0f}/s")
        return {row.name: max(own, key=own.__getitem__) for row in rows if (own := rates[_work(row)])}


def _result(name: str, target: float | None, ours: Sequence[Figure], peer: Sequence[Figure]) -> Result:
    medians = [Figure(*map(median, zip(*rounds, strict=True))) for rounds in (ours, peer) if rounds]
    ratios = [own.rate / other.rate for own, other in zip(ours, peer, strict=False)]
    return Result(name, target, *medians, ratios=ratios)


def _work(row: Row) -> tuple[int, int, bool]:
    """Rows that differ only in hotserve's flags share a trial."""
    return id(row.calls[0]), row.clients, bool(row.streamed)


def _rate(figure: Figure | None) -> str:
    return f"{figure.rate:,.{0 if figure.rate >= 100 else 2}f}" if figure else ""


def _cpu(figure: Figure | None) -> str:
    return f"{figure.cpu_seconds * 1e6:,.0f}" if figure else ""


def print_results(title: str, results: Sequence[Result], note: str = "") -> None:
    head = [
        "Work",
        "hotserve, /s",
        "Peer, /s",
        "Ratio",
        "Range",
        "Target",
        "CPU, µs a request",
        "PSS, MB",
        "Peer",
    ]
    rows = [
        [
            own.name,
            _rate(own.ours),
            _rate(own.peer),
            f"{own.ratio:.2f}x" if own.ratio else "",
            f"{min(own.ratios):.2f} to {max(own.ratios):.2f}" if own.ratios else "",
            f"{own.target:g}x{', missed' * bool(own.ratio and own.ratio < own.target)}" if own.target else "",
            " / ".join(filter(None, map(_cpu, (own.ours, own.peer)))),
            " / ".join(f"{each:,.0f}" for each in own.megabytes),
            ", ".join(filter(None, (own.peer_name, own.settings))),
        ]
        for own in results
    ]
    table(title, head, rows, f"Where a cell has two figures, hotserve's comes first. {note}".strip())
