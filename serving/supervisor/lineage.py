"""A track's past, which outlives a restart: the versions that it served, and those that it must not."""

from typing import Literal

from msgspec import Struct, field

from serving.supervisor.status import Event, KeptVersion

_HISTORY = 20
_MIN_PREFIX = 4


class Hold(Struct):
    """Keeps the folder's content from going live, until different content arrives."""

    version: str
    kind: Literal["unfit", "incompatible", "rolled back", "waiting", "misfit"]  # the last two are a graph's
    reason: str
    is_provisional: bool = False  # it rests on invented requests, so the first real one reopens the case


class Lineage(Struct):
    kept: list[KeptVersion] = field(default_factory=list)  # the last to have gone live first
    hold: Hold | None = None
    history: list[Event] = field(default_factory=list)
    leaving: str | None = None  # a rollback from it is under way, and no later one may return to it
    canary: str | None = None  # the last version to have been one, until it goes live

    def record(self, event: Event) -> None:
        self.history = [*self.history, event][-_HISTORY:]

    def went_live(self, newest: KeptVersion, limit: int) -> None:
        others = [kept for kept in self.kept if kept.version != newest.version]
        for kept in others:
            kept.rolled_back |= kept.version == self.leaving
        self.leaving = None
        self.canary = None if self.canary == newest.version else self.canary
        self.kept = [newest, *sorted(others, key=lambda kept: kept.rolled_back)][:limit]

    def find(self, name: str | None, serving: str) -> str:
        """The digest of the version to roll back to. Raises `LookupError`, with a message for the user."""
        if name is None:
            found = [kept for kept in self.kept if kept.version != serving and not kept.rolled_back][:1]
        else:
            by_digest = [k for k in self.kept if len(name) >= _MIN_PREFIX and k.version.startswith(name)]
            found = [kept for kept in self.kept if kept.label == name][:1] or by_digest
        if len(found) == 1:
            return found[0].version
        choices = ", ".join(kept.version + f" (label {kept.label})" * bool(kept.label) for kept in self.kept)
        lack = "there is no earlier version" if name is None else f"{name!r} does not name one version"
        raise LookupError(f"{lack}; those kept are {choices}")
