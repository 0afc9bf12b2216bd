"""What a running server says about itself."""

from msgspec import Struct

from monitor.report import Report
from serving.core.counters import Counters


class Event(Struct):
    time: float
    what: str
    version: str | None
    detail: str


class WorkerStatus(Struct):
    pid: int | None
    version: str
    state: str
    device: str
    setup: str | None = None  # this and the rest are known once it is vetted
    max_batch_rows: int | None = None
    lanes: int | None = None
    settled: bool = False
    probed: bool = False
    drift: float | None = None
    notes: tuple[str, ...] = ()


class KeptVersion(Struct):
    version: str
    label: str
    since: float | None  # when it last went live
    rolled_back: bool = False


class TrialStatus(Struct):
    version: str
    predecessor: str
    canary_percent: float | None  # None once it has all the traffic
    seconds_left: float
    requests: int
    errors: int  # these two count only what the predecessor answered
    crashes: int


class ModelStatus(Struct):
    """One for each track of a model, the default first."""

    name: str
    folder: str
    version: str | None
    since: float | None
    problem: Event | None
    workers: list[WorkerStatus]
    standby_pids: list[int]
    history: list[Event]
    label: str
    drift: float | None  # from the version before
    candidate: str | None  # a version that is on its way
    trial: TrialStatus | None
    kept: list[KeptVersion]
    steps: dict[str, str] | None = None  # a graph's models, with their versions
    monitor: Report | None = None  # of the one that fills this folder


class GpuStatus(Struct):
    id: int
    name: str
    memory_used_bytes: int
    memory_total_bytes: int
    utilisation: float | None  # from 0 to 1; a MIG card does not say


class ServerStatus(Struct):
    pid: int
    port: int
    gateway_pids: list[int]
    models: list[ModelStatus]
    gpus: list[GpuStatus]
    counters: Counters
