"""Times rows on hotserve and on a peer, in alternating rounds, after a trial of the peer's settings."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, Protocol

from benchmarks.peers.calls import Unfit
from benchmarks.peers.loads import Figure, Load, Row
from benchmarks.peers.servers import Contender
from benchmarks.report import Faults, say, table


class Pair(Protocol):
    peer_name: str
    candidates: Sequence[Any]  # the peer's settings; none if it cannot serve the case
    warm_up: float  # in measurements' worth, before the peer is first timed

    def ours(self, flags: Sequence[str]) -> contextlib.AbstractContextManager[Contender]: ...

    def peer(self) -> contextlib.AbstractContextManager[Callable[[Any], Contender]]: ...


@dataclass
class Result:
    name: str
    target: float | None
    ours: Figure
    peer: Figure | None = None
    peer_name: str = ""
    settings: str = ""
    ratios: Sequence[float] = ()  # of each round
    megabytes: Sequence[float] = ()  # ours and the peer's, after the last round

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
        """A bad reply costs its row and the exit status, and the other rows go on."""
        try:
            yield
        except (Unfit, OSError) as error:
            self.faults.add(f"{name}: {error}")

    def ready(self, row: Row, server: Contender) -> Load:
        load = Load(row, server)
        server.settle(lambda: load.warm(0.1))
        server.rest()
        load.warm(self.seconds * 0.4)
        return load

    def compare(self, pair: Pair, rows: Sequence[Row]) -> list[Result]:
        rows, results = [row for row in rows if self.wants(row.name)], []
        with contextlib.ExitStack() as stack:
            has_peer = rows and pair.candidates and not self.ours_only
            use = stack.enter_context(pair.peer()) if has_peer else None
            best = self._trial(pair, use, rows) if use else {}
            for flags in dict.fromkeys(row.our_flags for row in rows):
                with pair.ours([*self.server_flags, *flags]) as ours:
                    for row in (row for row in rows if row.our_flags == flags):
                        with self.checking(row.name):
                            peers = [use(best[row.name])] if use and row.name in best else []
                            results.append(result := self.alternate(row, [ours, *peers]))
                            if peers:
                                result.peer_name, result.settings = pair.peer_name, str(best[row.name])
        return results

    def alternate(self, row: Row, servers: Sequence[Contender]) -> Result:
        """The first server is ours, and the second, if any, its peer."""
        loads = [self.ready(row, server) for server in servers]
        rounds = [[load.measure(self.seconds) for load in loads] for _ in range(self.rounds)]
        megabytes = [server.megabytes() for server in servers]
        for load in loads:
            load.verify()
        figures = [Figure(*map(median, zip(*own, strict=True))) for own in zip(*rounds, strict=True)]
        say(f"{row.name}: " + " against ".join(f"{_rate(own)}/s at {_cpu(own)} µs" for own in figures))
        ratios = [own[0].rate / own[1].rate for own in rounds if len(own) > 1]
        return Result(row.name, row.target, *figures, ratios=ratios, megabytes=megabytes)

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
    if rows:
        table(title, head, rows, f"Where a cell has two figures, hotserve's comes first. {note}".strip())
