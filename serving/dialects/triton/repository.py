"""Tells the fleet which versions should serve, and reads its state back in Triton's terms."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from serving.core.fleet import Fleet, ModelState, Track
from serving.dialects.triton.config import Options
from serving.dialects.triton.ensembles import Ensemble
from serving.dialects.triton.instances import slots_of
from serving.dialects.triton.layout import VersionLayout
from serving.dialects.triton.questions import IndexEntry
from serving.dialects.triton.survey import LATEST, Pick, Survey

_RETIRED = "unloaded"


@dataclass(frozen=True)
class _Wanted:
    survey: Survey
    picks: tuple[Pick, ...]
    origin: Path | None  # the user's folder, if a load call's files stand in for it
    call: int  # the load call that last asked for it
    ensemble: Ensemble | None
    is_a_step_only: bool  # no call has named it


class Repository:
    def __init__(self, fleet: Fleet, options: Options) -> None:
        self.has_news = False  # something was asked of the fleet since this was last cleared
        self._fleet = fleet
        self._options = options
        self._wanted: dict[str, _Wanted] = {}
        self._labels: defaultdict[str, set[str]] = defaultdict(set)  # all that were ever wanted
        self._calls = itertools.count(1)

    def surveys(self) -> dict[str, Survey]:
        """What each model was last loaded from. One that a load call has overridden follows no folder."""
        return {name: wanted.survey for name, wanted in self._wanted.items() if wanted.origin is None}

    def serve(
        self,
        name: str,
        found: Survey,
        origin: Path | None = None,
        awaited: bool = False,
        called: bool = False,
        as_a_step: bool = False,
    ) -> None:
        before = self._wanted.get(name)
        # A folder that makes no sense keeps the tracks that it had, so that they serve on.
        picks = found.picks or (before.picks if before else (Pick(LATEST, "", b""),))
        call = next(self._calls) if called else before.call if before else 0
        ensemble = found.ensemble
        if found.problem and before and before.ensemble:
            ensemble = replace(before.ensemble, problem=found.problem)
        is_a_step_only = before.is_a_step_only and (as_a_step or not called) if before else as_a_step
        self._wanted[name] = _Wanted(found, picks, origin, call, ensemble, is_a_step_only)
        self._labels[name].update(pick.label for pick in picks if pick.label)
        labels = tuple(pick.label for pick in picks)
        graph = ensemble.wanted(origin or found.folder, labels, awaited) if ensemble else None
        self._fleet.want_graph(name, graph)
        tracks = {
            pick.key: Track(
                found.folder,
                VersionLayout(name, self._options, pick.key or None, found.problem),
                slots_of,
                revision=(pick, found.problem, call),
                origin=origin,
                by_operator=called,
                awaited=awaited,
            )
            for pick in (() if ensemble else picks)
        }
        self._fleet.want(name, tracks, picks[0].key)
        self.has_news = True

    def unload(self, name: str, with_steps: bool = False) -> list[str]:
        """Returns what it has unloaded. A step goes only if nothing but this ensemble had asked for it."""
        before, unloaded = self._wanted.pop(name, None), [name]
        self._fleet.want_graph(name, None)
        self._fleet.want(name, {}, None)
        self.has_news = True
        for step in before.survey.steps if before and with_steps else ():
            is_called = any(step in other.survey.steps for other in self._wanted.values())
            if step in self._wanted and self._wanted[step].is_a_step_only and not is_called:
                unloaded += self.unload(step, with_steps)
        return unloaded

    def index(self, names: Iterable[str], states: Iterable[ModelState]) -> list[IndexEntry]:
        known = {state.name: list(self._entries(state)) for state in states}
        listed = {*names, *self._wanted}
        return [entry for name in sorted(listed) for entry in known.get(name) or [IndexEntry(name)]]

    def _entries(self, state: ModelState) -> Iterator[IndexEntry]:
        versions = dict.fromkeys(self._labels[state.name], ("UNAVAILABLE", _RETIRED))
        wanted = self._wanted.get(state.name)
        picked = {pick.key: pick.label for pick in wanted.picks} if wanted else {}
        for track in state.tracks:
            if track.leaving and track.workers and track.key:
                versions[track.key] = "UNLOADING", ""
            elif wanted and wanted.ensemble:
                unserved = ("UNAVAILABLE", track.problem) if track.problem else ("LOADING", "")
                versions |= dict.fromkeys(picked.values(), unserved)
            elif track.key in picked and (track.problem or not track.served or not track.settled):
                label = track.wanted_label if track.settled and track.wanted_label else picked[track.key]
                versions[label] = ("UNAVAILABLE", track.problem) if track.problem else ("LOADING", "")
        for track in state.tracks:
            if track.served:
                is_stale = track.problem and versions.get(track.served.label) == (
                    "UNAVAILABLE",
                    track.problem,
                )
                reason = f"serves as it was, since its folder cannot: {track.problem}" if is_stale else ""
                versions[track.served.label] = "READY", reason
                if wanted and wanted.ensemble:  # its one graph has all its labels
                    versions |= dict.fromkeys(picked.values(), ("READY", reason))
        for label in sorted(versions, key=lambda label: int(label or -1)):
            yield IndexEntry(state.name, label, *versions[label])
