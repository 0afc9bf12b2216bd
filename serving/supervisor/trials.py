"""A track's canaries and probations: when they begin and end, and what they do to its routes."""

import logging

from msgspec.structs import replace

from serving.channel.control import Doubt, Target
from serving.core.policy import ReleasePolicy
from serving.supervisor.crew import Crew
from serving.supervisor.probation import Probation
from serving.supervisor.reconcile import State
from serving.supervisor.status import TrialStatus
from serving.supervisor.store import Version
from serving.supervisor.verdicts import Verdicts


def _may_run_twice(crew: Crew, *versions: Version | None) -> bool:
    return all(each and each.declaration.rerun == "always" for each in map(crew.served, versions))


class Trials:
    """One at a time, so that no more than two versions are ever loaded."""

    def __init__(self, policy: ReleasePolicy, verdicts: Verdicts) -> None:
        self.current: Probation | None = None
        self.is_grouped = False  # a graph calls it, and no request of that may meet two releases
        self._policy = policy
        self._verdicts = verdicts
        self._passed_canary: Version | None = None

    @property
    def is_canary(self) -> bool:
        trial = self.current
        return trial is not None and trial.is_canary and trial.version == self._verdicts.candidate

    @property
    def reserve(self) -> Version | None:
        return self.current.predecessor if self.current and not self.current.is_canary else None

    @property
    def needs_canary(self) -> bool:
        """Not for a promoted version: its clients' requests may not fit the other one."""
        verdicts = self._verdicts
        is_exempt = verdicts.recalled or verdicts.promoted or verdicts.candidate == self._passed_canary
        return bool(self._policy.canary and verdicts.serving_since) and not (is_exempt or self.is_grouped)

    def begin_canary(self, crew: Crew) -> None:
        candidate, serving, policy = self._verdicts.candidate, self._verdicts.serving, self._policy
        if candidate and serving and self.needs_canary and not self.is_canary:
            self.current = Probation(candidate, serving, policy.probation, is_canary=True, promoted=False)
            detail = f"it gets {policy.canary:g}% of the requests for {policy.probation:g} s"
            if not _may_run_twice(crew, candidate):
                detail += "; NOTHING BACKS IT UP OR JUDGES IT, since hotserve_rerun is not always"
            self._verdicts.lineage.canary = candidate.digest
            self._verdicts.record(logging.INFO, "is a canary", candidate, detail)

    def pass_canary(self) -> None:
        self._passed_canary, self.current = self._verdicts.candidate, None

    def begin_probation(self, version: Version, before: Version | None, crew: Crew) -> None:
        """Only where requests may run twice, and where there is room for both versions."""
        verdicts, seconds = self._verdicts, self._policy.probation
        self.current = self._passed_canary = None
        is_possible = verdicts.track.swap != "rolling" and _may_run_twice(crew, version, before)
        if before and seconds and is_possible and not (verdicts.recalled or self.is_grouped):
            self.current = Probation(version, before, seconds, is_canary=False, promoted=verdicts.promoted)

    def end(self) -> None:
        self.current = None

    def hear(self, doubt: Doubt) -> None:
        if self.current and self.current.version.digest == doubt.version:
            self.current.hear(doubt)

    def count(self, version: str, requests: int) -> None:
        if self.current and self.current.version.digest == version:
            self.current.requests += requests

    def review(self) -> None:
        trial, verdicts = self.current, self._verdicts
        if trial is None or verdicts.recalled == trial.predecessor:  # it backs up until it has taken over
            return
        if verdicts.candidate != (trial.version if trial.is_canary else None):
            self.end()
        elif charge := trial.charge():
            verdicts.note("automatic rollback", trial.version)
            verdicts.roll_back(trial.predecessor, charge)
        elif not trial.seconds_left:
            detail = f"{trial.requests} requests, of which the version before had to answer {trial.errors}"
            what = "has passed as a canary" if trial.is_canary else "has passed its probation"
            verdicts.record(logging.INFO, what, trial.version, detail)
            self.pass_canary()

    def shape(self, live: list[Target], crew: Crew) -> list[Target]:
        trial = self.current
        if trial is None or not live:
            return live
        if not trial.is_canary:
            reserve = crew.target(trial.predecessor, 0, State.VETTED)
            return [replace(live[0], predecessor=reserve, promoted=trial.promoted)]
        if not self.is_canary:
            return live
        share = self._policy.canary
        canary = replace(crew.target(trial.version, share, State.VETTED), predecessor=live[0])
        return [replace(live[0], weight=max(100 - share, 1e-9)), canary]  # it stands in if the canary dies

    def status(self) -> TrialStatus | None:
        trial = self.current
        if trial is None:
            return None
        return TrialStatus(
            trial.version.digest,
            trial.predecessor.digest,
            self._policy.canary if trial.is_canary else None,
            trial.seconds_left,
            trial.requests,
            trial.errors,
            trial.crashes,
        )
