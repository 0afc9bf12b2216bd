"""A model's tracks, and the routes that they make together."""

import shutil
import tempfile
from asyncio import to_thread
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from serving.channel.control import Target
from serving.core.counters import Counters
from serving.core.declaration import Served
from serving.core.fleet import Track
from serving.supervisor.crew import Commons
from serving.supervisor.keeper import Keeper
from serving.supervisor.samples import Samples


class Model:
    def __init__(self, name: str, commons: Commons) -> None:
        self.name = name
        self.keepers: dict[str, Keeper] = {}  # by key: those that are wanted first, in their order
        self.default: str | None = None  # the track that has the requests without a label
        self.counters: defaultdict[str, Counters] = defaultdict(Counters)  # by label
        self.total = Counters()  # with the requests that reached no version
        self._commons = commons
        self._wanted: list[str] = []
        self._wanted_default: str | None = None

    @property
    def is_settled(self) -> bool:
        return all(keeper.is_settled for keeper in self.keepers.values())

    @property
    def wanted_keepers(self) -> list[Keeper]:
        return [self.keepers[key] for key in self._wanted]

    def served(self, label: str, is_ahead: bool) -> Served | str:
        """What serves a label, or else why nothing does. `is_ahead` counts vetted candidates as live."""
        keys = self.keepers if label else (self._wanted_default if is_ahead else None, self.default)
        for keeper in (self.keepers[key] for key in keys if key in self.keepers):
            serving = keeper.verdicts.serving if keeper.is_serving else None
            served = keeper.crew.served(
                keeper.verdicts.candidate if is_ahead and keeper.is_ready else serving
            )
            if served and label in ("", served.label):
                return served
        reasons = (keeper.verdicts.reason for keeper in self.wanted_keepers)
        return next(filter(None, reasons), "there is no such version")

    def want(self, tracks: Mapping[str, Track], default: str | None) -> None:
        for key, track in tracks.items():
            if key in self.keepers:
                self.keepers[key].follow(track)
            else:
                inherit = partial(self._inheritance, key)
                self.keepers[key] = Keeper(self.name, track, self._state_folder(key), self._commons, inherit)
        self.keepers = {key: self.keepers[key] for key in (*tracks, *self.keepers)}
        self._wanted, self._wanted_default = list(tracks), default if default in tracks else None

    def reconcile(self) -> list[Callable[[], object]]:
        sequels = [sequel for key in self._wanted for sequel in self.keepers[key].reconcile()]
        is_complete = all(self.keepers[key].is_serving for key in self._wanted)
        for key, keeper in list(self.keepers.items()):
            if key not in self._wanted:
                if not keeper.is_leaving and (is_complete or not keeper.is_serving):
                    keeper.leave()
                sequels += keeper.reconcile()
                if keeper.is_leaving and not keeper.crew.replicas and keeper.source.is_idle:
                    self._forget(self.keepers.pop(key))
        self.default = self._choose_default()
        return sequels

    def routes(self) -> dict[str, list[Target]]:
        routes: dict[str, list[Target]] = {}
        for key, keeper in reversed(self.keepers.items()):
            targets, wanted = keeper.targets(), keeper.verdicts.wanted
            if keeper.is_awaited:  # its requests wait
                labels = [wanted.files.label] if wanted and wanted.files.label else []
                routes |= {label: [] for label in labels + [""] * (self._wanted_default is not None)} | routes
            for label in {target.served.label for target in targets} - {""}:
                routes[label] = [target for target in targets if target.served.label == label]
            if key == self.default and targets:
                routes[""] = targets
        return routes

    def _choose_default(self) -> str | None:
        serving = [key for key, keeper in self.keepers.items() if keeper.crew.live() or keeper.is_serving]
        if self._wanted_default is None:
            return None
        for key in (self._wanted_default, self.default):
            if key in serving:
                return key
        return next(iter(serving), None) if self.keepers[self._wanted_default].is_settled else None

    def _inheritance(self, key: str) -> Samples | None:
        if key != self._wanted_default or self.default in (None, key) or self.default not in self.keepers:
            return None
        return self.keepers[self.default].samples

    def _state_folder(self, key: str) -> Path:
        """Each track has its own, so that no keeper deletes another's versions."""
        return self._commons.state_path("models", f"{self.name}\0{key}" if key else self.name)

    def _forget(self, keeper: Keeper) -> None:
        """Moved away at once, since the same track may be wanted again."""
        keeper.reading.cancel()
        with suppress(OSError):
            self._commons.scratch.mkdir(exist_ok=True)
            bin_ = keeper.state_folder.rename(tempfile.mkdtemp(dir=self._commons.scratch))
            self._commons.tasks.create_task(to_thread(shutil.rmtree, bin_, ignore_errors=True))
