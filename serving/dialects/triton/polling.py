"""Notices changes in the repositories, and passes each on once it is complete."""

import asyncio
import logging
import math
import os
import time
from collections.abc import Iterable
from pathlib import Path

from serving.dialects.triton.repository import Repository
from serving.dialects.triton.settings import Settings
from serving.dialects.triton.survey import Survey, list_models, read_stamps, survey

log = logging.getLogger(__name__)

_STAMP_SECONDS, _SLOWEST_SECONDS = 0.25, 2.0
_STAMP_SHARE = 0.02  # of the time


class Poller:
    """A change is complete once it has rested, or once a stamp in or above its folder is touched."""

    def __init__(self, settings: Settings, repository: Repository) -> None:
        self._settings = settings
        self._repository = repository
        self._roots = [Path(root) for root in settings.repositories]
        self._stamps = read_stamps(self._roots)
        self._blank: dict[Path, str] = {}
        self._resting: dict[str, tuple[Survey | None, float]] = {}  # None is a model that has gone

    async def run(self) -> None:
        interval = self._settings.poll_seconds or math.inf
        due = time.monotonic() + interval
        pause = _STAMP_SECONDS
        while True:
            await asyncio.sleep(min(pause, interval))
            began = time.monotonic()
            stamps = await asyncio.to_thread(read_stamps, self._roots)
            # Less often where it is costly, as for many models on NFS.
            pause = min(max((time.monotonic() - began) / _STAMP_SHARE, _STAMP_SECONDS), _SLOWEST_SECONDS)
            touched, self._stamps = {place for place, _ in stamps - self._stamps}, stamps
            if touched or time.monotonic() >= due:
                await self._look(touched)
                ripe = (since + self._settings.settle_seconds for _, since in self._resting.values())
                due = min([time.monotonic() + interval, *(moment for moment in ripe if moment > began)])

    async def _look(self, touched: set[Path]) -> None:
        settings, now = self._settings, time.monotonic()
        before = self._repository.surveys()
        found = await asyncio.to_thread(self._survey, before)
        resting, self._resting, known = self._resting, {}, self._repository.surveys()
        ripe = {}
        for name in sorted({*before, *found}):
            new, old = found.get(name), before.get(name)
            place = new or old
            if place is None or new == old or known.get(name) is not old:  # a load call may have come between
                continue
            seen, since = resting.get(name, (old, now))
            since = since if seen == new else now
            has_rested = settings.poll_seconds and seen == new and now - since >= settings.settle_seconds
            if has_rested or touched.intersection((place.folder, *place.folder.parents)):
                ripe[name] = new, since
            elif settings.poll_seconds:
                self._resting[name] = new, since
        copying = _with_companions(self._resting, [*before.items(), *found.items()])
        for name, (new, since) in ripe.items():
            if name in copying:
                self._resting[name] = new, since
            else:
                self._pass_on(name, new)

    def _pass_on(self, name: str, found: Survey | None) -> None:
        if found is None:
            log.info("model %r has left the repository, so it is unloaded", name)
            self._repository.unload(name)
        else:
            self._repository.serve(name, found)

    def _survey(self, known: dict[str, Survey]) -> dict[str, Survey]:
        places, blank = list_models(self._roots)
        # A mount that is away, or a sync that begins by deleting, looks just like this.
        kept = {name: old for name, old in known.items() if old.folder.parent in blank}
        for root, problem in blank.items() - self._blank.items():
            if any(old.folder.parent == root for old in kept.values()):
                log.warning("the repository %s %s; its models serve on", root, problem)
        self._blank = blank
        # So does a link whose target is away.
        kept |= {
            name: old for name, old in known.items() if os.path.lexists(old.folder) and name not in places
        }
        if self._settings.control_mode == "explicit":  # only calls load and unload
            places, kept = {name: places[name] for name in known if name in places}, known
        return kept | {name: survey(folders, self._settings.options) for name, folders in places.items()}


def _with_companions(names: Iterable[str], surveys: list[tuple[str, Survey]]) -> set[str]:
    """An ensemble and its steps are one release, so none is passed on while another is still being copied."""
    found, families = set(names), [{name, *each.steps} for name, each in surveys if each.steps]
    while joining := [family for family in families if family & found and family - found]:
        found.update(*joining)
    return found
