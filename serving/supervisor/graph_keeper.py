"""One graph: the release of it that serves, made of the versions that its models serve."""

import hashlib
import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct, field

from monitor.log_lines import fields
from serving.channel.control import Target
from serving.core.declaration import Declaration, Served
from serving.core.errors import LoadError
from serving.core.fleet import WantedGraph
from serving.core.graph import Route
from serving.core.wiring import check_graph
from serving.supervisor.journal import Journal
from serving.supervisor.lineage import Lineage
from serving.supervisor.state_file import StateFile, Stored
from serving.supervisor.status import Event, KeptVersion
from serving.supervisor.store import DIGEST_CHARACTERS

log = logging.getLogger(__name__)

_ROLLED_BACK = "it was rolled back"

# What serves on a route, or else why nothing does.
Lookup = Callable[[Route], Served | str]


class Release(Struct):
    version: str
    revision: str
    steps: list[tuple[Route, str]]  # the version on each route
    declaration: Declaration


class _StoredGraph(Stored):
    lineage: Lineage = field(default_factory=Lineage)
    releases: dict[str, Release] = field(default_factory=dict)  # those that the lineage keeps
    held_revision: str | None = None  # it was rolled back


class GraphKeeper:
    def __init__(
        self, name: str, wanted: WantedGraph, path: Path, keep_versions: int, journal: Journal
    ) -> None:
        self.name = name
        self.wanted = wanted
        self.serving: Release | None = None
        self.since: float | None = None
        self.problem: Event | None = None
        self.is_awaited = wanted.awaited
        self.has_news = False  # its definition has changed
        self.file = StateFile(path, _StoredGraph)
        self.lineage = self.file.stored.lineage
        self._keep_versions = keep_versions
        self._journal = journal
        self._linked: dict[tuple[str, ...], Release | str] = {}

    def follow(self, wanted: WantedGraph) -> None:
        self.has_news |= wanted.revision != self.wanted.revision
        self.wanted = wanted

    @property
    def models(self) -> set[str]:
        routes = (*self.wanted.routes, *(dict(self.serving.steps) if self.serving else ()))
        return {model for model, _ in routes}

    def served(self, label: str, release: Release | None) -> Served | None:
        labels = self.wanted.labels
        if release is None or (label and label not in labels):
            return None
        return Served(release.version, label or next(iter(labels), ""), release.declaration)

    def routes(self) -> dict[str, list[Target]]:
        labels = ("", *self.wanted.labels)
        if self.serving is None:
            return {label: [] for label in labels if self.is_awaited}
        steps = tuple(self.serving.steps)
        served = ((label, self.served(label, self.serving)) for label in labels)
        return {label: [Target(each, 1, (), steps=steps)] for label, each in served if each}

    def link(self, lookup: Lookup) -> Release | str:
        """The release that its definition and these versions make, or why they make none."""
        found = {route: lookup(route) for route in self.wanted.routes}
        served = {route: each for route, each in found.items() if isinstance(each, Served)}
        for (model, label), reason in found.items():
            if isinstance(reason, str):
                return f"its step {model!r}{f' (version {label})' if label else ''} is not served: {reason}"
        key = (self.wanted.revision, *(each.version for each in served.values()))
        if key not in self._linked:
            self._linked = dict(list(self._linked.items())[-1:])  # what serves, beside what may
            self._linked[key] = self._make(key, served)
        return self._linked[key]

    def _make(self, key: tuple[str, ...], served: Mapping[Route, Served]) -> Release | str:
        try:
            declaration = self.wanted.link(served)
            check_graph(declaration, served)
        except LoadError as error:
            return str(error)
        version = hashlib.sha256(msgspec.json.encode(key)).hexdigest()[:DIGEST_CHARACTERS]
        return Release(
            version, key[0], [(route, each.version) for route, each in served.items()], declaration
        )

    def update(self, lookup: Lookup, is_quiet: bool, is_whole: bool) -> list[Callable[[], object]]:
        """Follows its models' versions at once. Until they are quiet, a failure may be a passing one. They
        are whole once each serves its folder's content."""
        stored, news = self.file.stored, []
        outcome = self.link(lookup)
        if self.wanted.revision == stored.held_revision:
            outcome = _ROLLED_BACK
        release = outcome if isinstance(outcome, Release) else None
        # A new definition waits for the versions that come with it, and an old one stands in for a bad one.
        if release is None or (not is_whole and self.serving and release.revision != self.serving.revision):
            release = self._earlier_release(lookup) or release
        if release and (self.serving is None or release.version != self.serving.version):
            news.append(self._went_live(release))
        self.serving = release
        if isinstance(outcome, Release):
            self.problem = None
        elif is_quiet:
            self._complain(outcome)
        self.is_awaited &= release is None and not is_quiet
        return news

    def _complain(self, reason: str) -> None:
        if self.problem is None or self.problem.detail != reason:
            if reason != _ROLLED_BACK:
                self._journal.note(self.name, "rejection", "")
            self.problem = self._record(logging.ERROR, "is rejected", None, reason)

    def recall(self, name: str | None) -> Release:
        """Raises `LookupError`, with a message for the user."""
        if self.serving is None:
            raise LookupError("no version is serving")
        return self.file.stored.releases[self.lineage.find(name, self.serving.version)]

    def roll_back(self, release: Release) -> None:
        is_other = release.revision != self.wanted.revision
        self.file.stored.held_revision = self.wanted.revision if is_other else None
        self.file.stored.releases[release.version] = self.file.stored.releases.pop(release.version)
        serving = self.serving.version if self.serving else None
        self.lineage.leaving = None if serving == release.version else serving
        self._save()

    def abandon_rollback(self) -> None:
        if self.lineage.leaving and self.serving:
            self.roll_back(self.serving)

    def release_hold(self) -> None:
        self.has_news = False
        if self.file.stored.held_revision is not None:
            self.file.stored.held_revision = None
            self._save()

    def _earlier_release(self, lookup: Lookup) -> Release | None:
        """The last to have served, or been recalled, among those that have just these versions."""
        if not (self.serving or self.is_awaited):
            return None
        for release in reversed(self.file.stored.releases.values()):
            found = ((lookup(route), version) for route, version in release.steps)
            if all(isinstance(served, Served) and served.version == version for served, version in found):
                return release
        return None

    def _went_live(self, release: Release) -> Callable[[], object]:
        stored, self.since = self.file.stored, time.time()
        self.lineage.went_live(KeptVersion(release.version, "", self.since), self._keep_versions)
        kept = {each.version for each in self.lineage.kept} - {release.version}
        stored.releases = {key: each for key, each in stored.releases.items() if key in kept}
        stored.releases[release.version] = release
        steps = ", ".join(f"{model} {version}" for (model, _), version in release.steps)
        detail = "; ".join((f"a graph of {steps}", *release.declaration.notes))
        return lambda: self._record(logging.INFO, "is live", release.version, detail)

    def _save(self) -> None:
        self.file.save(durably=self.file.stored.held_revision is not None)

    def _record(self, level: int, what: str, version: str | None, detail: str) -> Event:
        event = Event(time.time(), what, version, detail)
        self.lineage.record(event)
        self._save()
        subject = f"version {version}" if version else self.wanted.origin
        extra = fields(model=self.name, version=version, event=what)
        log.log(level, "graph %r: %s %s: %s", self.name, subject, what, detail, extra=extra)
        return event
