"""What is known about a track's versions: which is wanted, which serves, and why they differ."""

import logging
import time
from collections.abc import Callable
from typing import Literal

from monitor.log_lines import fields
from serving.channel.control import Checks, Failed
from serving.core.fleet import Slots, Track
from serving.core.policy import ReleasePolicy
from serving.supervisor.backoff import Backoff
from serving.supervisor.journal import Happening, Journal
from serving.supervisor.lineage import Hold
from serving.supervisor.memory import Memory
from serving.supervisor.status import Event, KeptVersion
from serving.supervisor.store import Version
from serving.supervisor.workers import Crashed

log = logging.getLogger(__name__)

_MAX_REASON_CHARACTERS = 4000
_REFUSALS = {"rolled back": "is rolled back", "waiting": "is held back", "deferred": "is held back"}
_ADVICE = {"incompatible": " (if that is meant, run `hotserve promote`)"}


class Verdicts:
    def __init__(
        self,
        name: str,
        track: Track,
        policy: ReleasePolicy,
        memory: Memory,
        slots: Callable[[Version], Slots],
        journal: Journal,
    ) -> None:
        self.track = track
        self.wanted: Version | None = None  # the folder's content
        self.recalled: Version | None = None  # where a rollback is going
        self.rollback_failure: str | None = None  # why the last one did not get there
        self.serving: Version | None = None
        self.serving_since: float | None = None
        self.drift: float | None = None  # of the serving version, from the one before
        self.problem: Event | None = None  # why the folder's content is not what serves
        self.reason: str | None = None  # the same, without what happens meanwhile
        self.rejection: str | None = None  # the kind of verdict that keeps the wanted version out
        self.cautious: str | None = None  # a version whose load has crashed or hung
        self.promoted = False  # the wanted version may differ in signature and answers
        self.has_news = False  # different content has arrived, which its graphs have yet to hear
        self.lineage = memory.lineage(name, str(track.folder))
        self._name = name
        self._policy = policy
        self._memory = memory
        self._slots = slots
        self._journal = journal
        self._retry = Backoff()

    @property
    def candidate(self) -> Version | None:
        if self.recalled:
            return self.recalled
        if self.wanted is None or self.wanted == self.serving or self.rejection or not self._retry.is_due:
            return None
        return self.wanted

    @property
    def is_refused(self) -> bool:
        return self.problem is not None and self.rejection != "waiting"

    @property
    def checks(self) -> Checks | None:
        """A rollback is taken at its word: the version has served before."""
        return None if self.recalled else Checks(self._policy.max_drift, self.promoted)

    @property
    def last_good(self) -> str | None:
        return self._memory.last_good(self._name, str(self.track.folder))

    def record(self, level: int, what: str, version: Version | None, detail: str) -> Event:
        """Stored before it is told, so that no verdict that has been reported is ever forgotten."""
        if len(detail) > _MAX_REASON_CHARACTERS:  # a traceback's point is at its end
            detail = f"{detail[: _MAX_REASON_CHARACTERS // 2]} ... {detail[-_MAX_REASON_CHARACTERS // 2 :]}"
        detail = detail.encode(errors="backslashreplace").decode()
        event = Event(time.time(), what, version.digest if version else None, detail)
        self.lineage.record(event)
        self._memory.save()
        subject = f"version {version.digest}" if version else str(self.track.shown)
        label = f" (label {version.files.label})" if version and version.files.label else ""
        extra = fields(model=self._name, version=event.version, event=what)
        log.log(level, "model %r%s: %s %s: %s", self._name, label, subject, what, detail, extra=extra)
        return event

    def note(self, what: Happening, version: Version | None) -> None:
        self._journal.note(self._name, what, version.digest if version else "")

    # The folder

    def want(self, version: Version, by_operator: bool) -> None:
        is_new = version != self.wanted
        if is_new or self.rejection:
            self.cautious = None
        is_known = version.digest in (self.last_good, self.lineage.hold and self.lineage.hold.version)
        self.has_news |= is_new and not (self.wanted is None and is_known)
        self.promoted = by_operator or (self.promoted and not is_new)
        self.wanted, self.rejection = version, None
        self.problem = self.reason = None
        self._retry.reset()
        if by_operator or (self.lineage.hold and self.lineage.hold.version != version.digest):
            self.lineage.hold = None
            self._memory.save()
        fault = self._memory.fault(version.digest, self._slots(version))
        if hold := self.lineage.hold:
            self._refuse(version, hold.kind, hold.reason)
        elif version == self.serving:
            self.record(logging.INFO, "is unchanged", version, "it is already serving")
        elif fault is not None and self.serving and not by_operator:  # with nothing to lose, try it again
            self._refuse(version, "content", fault)

    def defer_canary(self) -> None:
        """A restart must not give a canary all the traffic, so it waits for the version before."""
        version = self.candidate
        if version and version.digest == self.lineage.canary and self._policy.canary and not self.promoted:
            self._refuse(version, "deferred", "it was a canary when the server ended, and will be one again")

    def folder_unusable(self, reason: str) -> None:
        self.wanted = self.rejection = None
        self.note("rejection", None)
        self._complain("is unusable", None, reason)

    def forget(self) -> None:
        self.wanted = self.recalled = self.serving = self.serving_since = None
        self._clear_problem()

    # Loads

    def load_failed(
        self, version: Version, failure: Failed, was_cautious: bool, had_real_requests: bool
    ) -> None:
        """Judges a failed load of the candidate."""
        if isinstance(failure, Crashed) and not was_cautious and not version.files.hosted:
            # The cause may be an invented input or a faster engine, rather than the version.
            self.cautious = version.digest
            if failure.kind == "content" or self.serving is None:
                return
        # Each attempt at a rolling swap takes a device out of service, so only a stamp orders another.
        if failure.kind == "environment" and self.track.swap != "rolling":
            again = f"; trying again in {self._retry.postpone():g} s"
            self._complain("is postponed", version, failure.reason, again)
            return
        if failure.kind == "content":
            self._memory.set_fault(version.digest, self._slots(version), failure.reason)
        elif failure.kind in ("unfit", "incompatible"):
            self.lineage.hold = Hold(version.digest, failure.kind, failure.reason, not had_real_requests)
        self._refuse(version, failure.kind, failure.reason)

    def reconsider(self) -> None:
        """There are real requests, which may be what a candidate was waiting for."""
        hold = self.lineage.hold
        if self.rejection == "unprobed" or (self.rejection and hold and hold.is_provisional):
            self.rejection = self.lineage.hold = None

    def fall_back_to(self, version: Version) -> None:
        self.serving = version
        self.record(logging.ERROR, "is the last good one", version, "SERVING IT INSTEAD OF THE FOLDER")

    def cannot_fall_back(self, reason: str) -> None:
        self.serving, self.reason = None, f"{self.reason}; nor can its last good version be served: {reason}"
        self.lift("deferred")

    def went_live(self, version: Version, drift: float | None) -> None:
        self.serving, self.serving_since, self.drift = version, time.time(), drift
        self.recalled = None if version == self.recalled else self.recalled
        if version == self.wanted or self.rejection == "deferred":
            self._clear_problem()
        elif self.problem and self.reason and self.wanted and self.rejection:
            self.problem.detail = self._worded(self.reason, _ADVICE.get(self.rejection, ""))
        kept = KeptVersion(version.digest, version.files.label, self.serving_since)
        self.lineage.went_live(kept, self._policy.keep_versions)
        self._memory.set_last_good(self._name, str(self.track.folder), version.digest)
        self._memory.set_fault(version.digest, self._slots(version), None)

    # Going back, and going on regardless

    def roll_back(self, to: Version, reason: str) -> None:
        """Holds the folder's content. Going back to the version that serves only withdraws a candidate."""
        self.recalled, self.rollback_failure = None if to == self.serving else to, None
        is_going_back = self.recalled and to != self.wanted  # and not undoing a rollback
        self.lineage.leaving = self.serving.digest if self.serving and is_going_back else None
        held = self.wanted or self.serving
        if held == to:
            self.lineage.hold = None
            if self.wanted:
                self._clear_problem()
        elif held and self.rejection in (None, "unprobed", "environment", "waiting"):
            self.lineage.hold = Hold(held.digest, "rolled back", reason)
            if self.wanted:
                self._refuse(held, "rolled back", reason)
        elif self.lineage.hold:
            self.lineage.hold.is_provisional = False
        self._memory.set_last_good(self._name, str(self.track.folder), to.digest)
        self._memory.save()

    def abandon_rollback(self, reason: str) -> None:
        if self.recalled and self.serving:
            goal = self.recalled
            self.roll_back(self.serving, reason)
            self.rollback_failure = self._worded(reason, "")
            self.record(logging.ERROR, "could not be rolled back to", goal, self.rollback_failure)

    def hold(self, kind: Literal["waiting", "misfit"], reason: str) -> None:
        """For a sound candidate that a graph cannot take."""
        if self.wanted is not None:
            self.lineage.hold = Hold(self.wanted.digest, kind, reason)
            self._refuse(self.wanted, kind, reason)

    def lift(self, *kinds: str) -> None:
        """A stored hold goes even if the folder has not been read yet."""
        if self.rejection in kinds:
            self._clear_problem()
        if self.lineage.hold and self.lineage.hold.kind in kinds:
            self.lineage.hold = None
            self._memory.save()

    def promote(self) -> Version:
        """Raises `LookupError`, with a message for the user."""
        version, kind = self.wanted, self.rejection
        if version is None or version == self.serving:
            raise LookupError(self.reason or "the folder's content is already serving")
        if kind == "rolled back" and any(kept.version == version.digest for kept in self.lineage.kept):
            raise LookupError(f"it was rolled back; to undo that, run `hotserve rollback {version.digest}`")
        if kind in ("content", "unfit", "misfit"):
            raise LookupError(f"only the signature and drift checks can be overridden, and {self.reason}")
        self.lineage.hold = None
        self.promoted, self.rejection, self.rollback_failure = True, None, None
        self._retry.reset()
        self.record(logging.INFO, "is promoted", version, "its signature and answers may differ")
        return version

    def _clear_problem(self) -> None:
        self.rejection = self.problem = self.reason = None

    def _refuse(self, version: Version, kind: str, reason: str) -> None:
        self.rejection = kind
        if kind not in _REFUSALS:
            self.note("rejection", version)
        self._complain(_REFUSALS.get(kind, "is rejected"), version, reason, _ADVICE.get(kind, ""))

    def _complain(self, what: str, version: Version | None, reason: str, sequel: str = "") -> None:
        self.reason = reason
        self.problem = self.record(logging.ERROR, what, version, self._worded(reason, sequel))

    def _worded(self, reason: str, sequel: str) -> str:
        standing = self.recalled or self.serving
        return reason + sequel + (f"; version {standing.digest} serves on" if standing else "")
