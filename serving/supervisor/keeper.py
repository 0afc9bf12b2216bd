"""Moves one track's workers towards what is wanted, one `reconcile` step at a time."""

import logging
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

from serving.channel.control import Doubt, Failed, Sample, Target, Vetted
from serving.core.errors import LoadError
from serving.core.fleet import Slots, Track
from serving.engines.catalog import engines_for
from serving.supervisor.backoff import Backoff
from serving.supervisor.crew import Commons, Crew
from serving.supervisor.fallback import Fallback
from serving.supervisor.memory import Memory
from serving.supervisor.reconcile import Promote, Retire, Situation, Start, State, next_step, vetted_candidate
from serving.supervisor.replica import Replica
from serving.supervisor.samples import Samples, as_answered
from serving.supervisor.source import FolderSource
from serving.supervisor.store import Version
from serving.supervisor.trials import Trials
from serving.supervisor.verdicts import Verdicts
from serving.supervisor.workers import Crashed


class Keeper:
    """`inherit` gives the samples of another track, if this one is about to take over its requests."""

    def __init__(
        self, name: str, track: Track, state: Path, commons: Commons, inherit: Callable[[], Samples | None]
    ) -> None:
        self.name = name
        self.state_folder = state
        self.memory = Memory(state / "state.json", commons.devices)
        self.verdicts = Verdicts(name, track, commons.config.policy, self.memory, self.slots, commons.journal)
        self.crew = Crew(name, commons, self.memory, self)
        self.source = FolderSource(
            track, state / "versions", self._versions_in_use, self._on_snapshot, commons.wake
        )
        self.trials = Trials(commons.config.policy, self.verdicts)
        self.samples = Samples()
        self.reload_failure: str | None = None  # why the serving version lacks a worker
        self.may_swap = True  # false while the other models of a graph are not ready
        self.is_leaving = False
        self._fallback = Fallback(self.verdicts, commons, self.reopen)
        self._commons = commons
        self._inherit = inherit
        self._slots: dict[Version, Slots] = {}
        self._repair = Backoff(longest=30.0)
        # Rolling, an attempt to tune takes a device out of service, so a version gets only one.
        self._tuning = Backoff(math.inf, math.inf) if track.swap == "rolling" else Backoff(longest=600.0)
        self._news: list[Callable[[], object]] = []  # to be told once the routes bear it out
        self.reading = commons.tasks.create_task(self.source.run())

    @property
    def track(self) -> Track:
        return self.verdicts.track

    @property
    def is_awaited(self) -> bool:
        return self._fallback.is_allowed

    @property
    def is_serving(self) -> bool:
        return self.verdicts.serving_since is not None and not self.is_leaving

    @property
    def is_settled(self) -> bool:
        if self.is_leaving:
            return True
        now = self._situation()
        is_loading = now.candidate and not self.trials.is_canary
        if is_loading or self.source.is_reading or self._fallback.is_busy or self._news:
            return False
        slots = set(range(now.slots.get(now.serving or "", 0)))
        return {replica.slot for replica in self.crew.live()} == slots or bool(self.reload_failure)

    @property
    def is_ready(self) -> bool:
        return bool(vetted_candidate(self._situation())) and not self.source.is_reading

    @property
    def is_replacing(self) -> bool:
        """Whether there is a version to stay on, should its candidate be held back."""
        return self.verdicts.serving is not None or self._fallback.is_possible or self._inherit() is not None

    def follow(self, track: Track) -> None:
        self.verdicts.track, self.reload_failure = track, None
        self._slots.clear()
        self._repair.reset()
        self.source.follow(track)
        if self.is_leaving:
            self.is_leaving = False
            self.source.read_again()

    def leave(self) -> None:
        self.is_leaving, self._fallback.is_allowed = True, False
        self.verdicts.forget()
        self.trials.end()
        self.samples = Samples()
        self.crew.standbys.dismiss()

    def stand_alone(self) -> None:
        """No graph calls it, so none holds it back."""
        self.trials.is_grouped, self.may_swap, self.verdicts.has_news = False, True, False
        self.verdicts.lift("waiting", "misfit")

    def abandon_rollback(self, reason: str) -> None:
        if self.verdicts.recalled:
            self.trials.end()  # or a probation would order the same rollback again, without end
            self.verdicts.abandon_rollback(reason)

    def slots(self, version: Version) -> Slots:
        if version not in self._slots:
            self._slots[version] = self.track.slots(version.files)
        return self._slots[version]

    def hear(self, news: Sample | Doubt) -> None:
        serving = self.verdicts.serving
        if isinstance(news, Doubt):
            self.trials.hear(news)
            self._commons.wake()
        elif serving and news.version == serving.digest:
            if not self.samples.real:  # every model sends one a second, so the others wait for the tick
                self._commons.wake()
            self.samples.add(news)

    # Deciding

    def reconcile(self) -> list[Callable[[], object]]:
        """Returns what is to be done once the gateways have this keeper's `targets`."""
        verdicts, crew = self.verdicts, self.crew
        if self._evidence.real:
            verdicts.reconsider()
        self._fallback.review()
        self.trials.review()
        while step := next_step(now := self._situation()):
            match step:
                case Start(slot, digest):
                    self._start(slot, next(each for each in self._versions() if each.digest == digest))
                case Promote(ids):
                    self._promote([crew.replicas[replica_id] for replica_id in ids])
                case Retire(replica_id):
                    crew.retire([crew.replicas[replica_id]])
        if vetted_candidate(now):
            self.trials.begin_canary(crew)
        at_rest = all(replica.state in (State.LIVE, State.VETTED) for replica in crew) and crew.live()
        if self.track.standby and verdicts.serving and at_rest:  # so that a new standby slows no load
            crew.standbys.refill(verdicts.serving.files, self.slots(verdicts.serving))
        news, self._news = self._news, []
        if self.is_settled:
            self._fallback.is_allowed = False
        return [crew.take_unrouted(), *news]

    def targets(self) -> list[Target]:
        """The serving version first."""
        crew, serving = self.crew, self.verdicts.serving
        versions = [serving, *(replica.version for replica in crew.live())]
        targets = [
            crew.target(version, len(crew.of(version, State.LIVE)), State.LIVE)
            for version in dict.fromkeys(versions)
            if version and crew.served(version) and (self.is_serving or crew.of(version, State.LIVE))
        ]
        return self.trials.shape(targets, crew)

    @property
    def _evidence(self) -> Samples:
        """What a candidate is vetted on."""
        return (None if self.verdicts.serving else self._inherit()) or self.samples

    def _versions(self) -> list[Version]:
        known = (self.verdicts.serving, self.verdicts.candidate, self.trials.reserve)
        return [version for version in known if version]

    def _situation(self) -> Situation:
        serving, candidate, reserve = self.verdicts.serving, self.verdicts.candidate, self.trials.reserve
        has_news = [
            replica.slot
            for replica in self.crew.live()
            if not replica.vetted.plan.settled and replica.samples_seen < self.samples.arrivals
        ]
        return Situation(
            slots={
                version.digest: len(self.slots(version))
                for version in (serving, candidate, reserve)
                if version
            },
            workers=[replica.view() for replica in self.crew],
            serving=serving.digest if serving else None,
            candidate=candidate.digest if candidate else None,
            rolling=self.track.swap == "rolling",
            may_repair=self._repair.is_due,
            due_for_tuning=frozenset(has_news if self._tuning.is_due else ()),
            reserve=reserve.digest if reserve else None,
            may_swap=not self.trials.needs_canary and (self.may_swap or not self.is_replacing),
        )

    def _versions_in_use(self) -> set[str]:
        versions = [self.verdicts.wanted, *self._versions(), *(replica.version for replica in self.crew)]
        return {version.digest for version in versions if version} | self.memory.all_kept

    def _on_snapshot(self, outcome: Version | LoadError, by_operator: bool) -> None:
        self._commons.wake()
        if self.is_leaving:
            return
        try:
            if isinstance(outcome, LoadError):
                raise outcome
            self._check_runnable(outcome)
        except LoadError as error:
            self.verdicts.folder_unusable(str(error))
            return
        self.verdicts.want(outcome, by_operator)
        if self._fallback.is_possible:
            self.verdicts.defer_canary()
        if outcome == self.trials.reserve == self.verdicts.candidate:  # it must be vetted like any other
            self.crew.retire(self.crew.of(outcome, State.LOADING, State.VETTED))

    async def reopen(self, digest: str) -> Version:
        """Raises `LoadError`."""
        loaded = (version for version in self._versions() if version.digest == digest)
        version = next(loaded, None) or await self.source.reopen(digest)
        self._check_runnable(version)
        return version

    def _check_runnable(self, version: Version) -> None:
        for options in self.slots(version):
            engines_for(version.files.format, options)

    # Acting

    def _start(self, slot: int, version: Version) -> None:
        verdicts = self.verdicts
        is_tuning = any(live.version == version for live in self.crew.live(slot))
        is_successor = version == verdicts.candidate and (verdicts.serving or self._inherit()) is not None
        self.crew.start(
            slot,
            self.slots(version)[slot],
            version,
            self.track.shown,
            self._evidence,
            verdicts.checks if is_successor and not self.trials.is_canary else None,
            cautious=verdicts.cautious == version.digest and not is_tuning,
        )

    def _promote(self, replicas: list[Replica]) -> None:
        crew, verdicts, newest = self.crew, self.verdicts, replicas[-1]
        version, before = newest.version, verdicts.serving if self.is_serving else None
        replaced = [live for replica in replicas for live in crew.live(replica.slot)]
        for replica in replicas:
            replica.state = State.LIVE
            if replica.vetted.plan.settled:
                crew.plans[replica.slot] = replica.vetted.plan
        self._repair.reset()
        self.reload_failure = None
        is_complete = len({live.slot for live in crew.of(version, State.LIVE)}) == len(self.slots(version))
        if version == before or not is_complete:
            crew.retire(replaced)
            self._news.append(
                partial(verdicts.record, logging.INFO, "has a new worker", version, newest.summary())
            )
            return
        drift = None if verdicts.recalled else newest.vetted.drift
        self.trials.begin_probation(version, before, crew)
        for replica in crew.of(before, State.LIVE):  # retired next, unless it is the reserve
            replica.state, replica.samples = State.VETTED, self.samples.real
        verdicts.went_live(version, drift)
        self.samples.real, self.samples.synthetic = newest.samples, newest.vetted.synthetic
        self._tuning.reset()
        summary = newest.summary() + ("" if drift is None else f"; drift from the version before {drift:.3g}")
        self._news.append(partial(verdicts.record, logging.INFO, "is live", version, summary))
        self.source.tidy()

    # For the crew

    def accept(self, replica: Replica, vetted: Vetted) -> bool:
        replica.vetted, replica.plan = vetted, vetted.plan
        had_samples, replica.samples = bool(replica.samples), as_answered(replica.samples, vetted.answers)
        vetted.answers = []
        rivals = [live for live in self.crew.live(replica.slot) if live.version == replica.version]
        if vetted.plan.settled:
            self.memory.set_plan(replica.version.digest, replica.options, vetted.plan)
        elif had_samples:
            self._tuning.postpone()
            if rivals:  # tuning has learnt nothing, except perhaps why
                rivals[0].plan, rivals[0].samples_seen = vetted.plan, replica.samples_seen
                return False
        return True

    def load_failed(self, replica: Replica, failure: Failed) -> None:
        verdicts, version = self.verdicts, replica.version
        if version == verdicts.recalled:
            self.abandon_rollback(self._with_advice(replica, failure).reason)
        elif version == verdicts.candidate:
            failure = self._with_advice(replica, failure)
            verdicts.load_failed(version, failure, replica.cautious, bool(replica.samples))
        elif version == self.trials.reserve:
            self.trials.end()
        elif version != verdicts.serving:
            return
        elif self.crew.live(replica.slot):
            self._tuning.postpone()
            verdicts.record(logging.WARNING, "could not be sped up", version, failure.reason)
        elif isinstance(failure, Crashed) and not replica.cautious and not version.files.hosted:
            verdicts.cautious = version.digest
        elif not self.is_serving:
            verdicts.cannot_fall_back(failure.reason)
        else:
            self.reload_failure = failure.reason
            detail = f"{failure.reason}; trying again in {self._repair.postpone():g} s"
            verdicts.record(logging.ERROR, "could not be reloaded", version, detail)

    def lost(self, replica: Replica, ending: str) -> None:
        self.verdicts.note("worker lost", replica.version)
        self.verdicts.record(logging.ERROR, "lost a worker", replica.version, f"it {ending}")

    def exited(self) -> None:
        in_use = self._versions_in_use()
        self.crew.forget_all_but(in_use)
        self._slots = {version: slots for version, slots in self._slots.items() if version.digest in in_use}
        self.source.tidy()
        self._commons.wake()

    def _with_advice(self, replica: Replica, failure: Failed) -> Failed:
        if "out of memory" in failure.reason.lower() and self.crew.live(replica.slot):
            advice = f"two versions do not fit on {replica.device}{self.track.crowding_advice}"
            return Failed(failure.kind, f"{advice}: {failure.reason}")
        return failure
