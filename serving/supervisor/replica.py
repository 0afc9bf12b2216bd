"""One worker as its keeper sees it: a process, a slot, a version and a state."""

import time
from dataclasses import dataclass, field

from serving.channel.control import Plan, Sample, Vetted
from serving.core.options import EngineOptions
from serving.engines.catalog import REFERENCE_ENGINES
from serving.supervisor.reconcile import State, WorkerView
from serving.supervisor.status import WorkerStatus
from serving.supervisor.store import Version
from serving.supervisor.workers import WorkerProcess


@dataclass
class Replica:
    id: int
    slot: int
    options: EngineOptions
    version: Version
    worker: WorkerProcess
    samples: list[Sample]  # what it was given to run; once vetted, what it ran, with its own answers
    samples_seen: int  # how many had arrived by then
    cautious: bool
    state: State = State.LOADING
    vetted: Vetted = field(init=False)  # set on leaving LOADING for VETTED
    plan: Plan | None = None
    was_routed: bool = False  # then it may hold requests
    started_at: float = field(default_factory=time.time)

    @property
    def device(self) -> str:
        return "cpu" if self.options.gpu is None else f"gpu:{self.options.gpu}"

    @property
    def pid(self) -> int | None:
        return self.worker.process.pid if self.worker.process else None

    def view(self) -> WorkerView:
        return WorkerView(self.id, self.slot, self.version.digest, self.state)

    def summary(self) -> str:
        plan = self.vetted.plan
        parts = [f"{_engine(plan, self.version)} on {self.device}"]
        if plan.max_rows > 1:
            parts.append(f"batches of up to {plan.max_rows}")
        if plan.setup and plan.setup.precision != "fp32" and plan.drift is not None:
            parts.append(f"drift from fp32 {plan.drift:.2g} of the output's range")
        return "; ".join((*parts, *plan.notes, *self.vetted.declaration.notes))

    def status(self, state: str) -> WorkerStatus:
        status = WorkerStatus(self.pid, self.version.digest, state, self.device)
        if plan := self.plan:
            status.setup, status.max_batch_rows, status.lanes = (
                _engine(plan, self.version),
                plan.max_rows,
                plan.lanes,
            )
            status.settled, status.probed, status.drift = plan.settled, plan.probed, plan.drift
            status.notes = (*plan.notes, *self.vetted.declaration.notes, *self.worker.remarks)
        return status


def _engine(plan: Plan, version: Version) -> str:
    return str(plan.setup or REFERENCE_ENGINES.get(version.files.format) or "python")
