"""The messages between the supervisor and its children."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from serving.channel.data import WireError
from serving.core.config import ServerConfig
from serving.core.counters import Counters
from serving.core.declaration import Declaration, Served
from serving.core.graph import Route
from serving.core.options import EngineName, EngineOptions, Setup
from serving.core.spec import ModelFiles


class Message(Struct, tag=True):
    pass


# Gateways


class Target(Struct, frozen=True):
    """One live version on a route."""

    served: Served
    weight: float
    workers: tuple[str, ...]  # their socket names
    # While this version is on trial: the one that is asked again when it fails a request.
    predecessor: "Target | None" = None
    promoted: bool = False  # it differs on purpose, so the predecessor's answers are for no client
    steps: tuple[tuple[Route, str], ...] = ()  # for a graph: the version on each route that it calls


# By model, then label. A route without workers is known, and its requests wait.
RouteTable = dict[str, dict[str, list[Target]]]


class StartGateway(Message):
    config: ServerConfig
    region: int
    listener_fds: list[int | None]  # for each of the config's listeners; None where grpcio listens
    inner_fd: int
    inner_addresses: list[str]  # every gateway's
    shared_memory_fd: int
    routes: RouteTable
    notice: bytes


class SetRoutes(Message):
    """Replaces the whole table, so several models can switch at once."""

    routes: RouteTable


class Announce(Message):
    notice: bytes


class Ping(Message):
    pass


class Drain(Message):
    """Finish the accepted requests, then say `Drained`."""


class Drained(Message):
    """It stays, since another gateway's requests may yet need it."""


# Model, label and version. A request that reached none has at most the name that it asked for, as the label.
TallyKey = tuple[str, str, str]


class Ack(Message):
    """Answers each of the orders above, in order, once it has taken effect."""

    counted: list[tuple[TallyKey, Counters]]  # since the last
    pending: list[tuple[TallyKey, int]]


class Recording(Struct, frozen=True):
    """A request and the live version's answer. To the supervisor both are opaque."""

    request: bytes
    answer: bytes


class Sample(Message):
    model: str
    version: str
    kind: str  # equal for requests with the same names, types and shapes
    recording: Recording
    taken_at: float  # on time.monotonic()


class Doubt(Message):
    """A version on trial failed a request, which was then put to its predecessor."""

    model: str
    version: str
    outcome: Literal["asked", "answered", "failed"]
    reason: str
    dead_worker: str | None = None  # if the request was lost with it


class Question(Message):
    id: int
    body: bytes | None  # for the dialect's manager; None asks for the overview


# Bodies that the supervisor answers itself. No manager's begins so: msgpack never uses that byte.
ASK_METRICS, ASK_ALL_METRICS, ASK_PAGE = b"\xc1m", b"\xc1a", b"\xc1p"


class Answer(Message):
    id: int
    body: bytes
    error: WireError | None = None


Order = StartGateway | SetRoutes | Announce | Ping | Drain
ToGateway = Order | Answer
FromGateway = Ack | Drained | Sample | Doubt | Question


# Workers


class Plan(Struct, frozen=True):
    """What vetting decided."""

    setup: Setup | None  # None for hosted code
    max_rows: int = 1  # 1 is no batching
    lanes: int = 1
    settled: bool = False  # if not, more real requests may show that a faster plan is safe
    probed: bool = True
    drift: float | None = None  # from the reference, as a share of the output's range
    notes: tuple[str, ...] = ()
    is_quick: bool = False  # a run costs less than the work around it


class Prepare(Message):
    """Makes a new worker a standby for this engine and device."""

    engine: EngineName | None
    options: EngineOptions
    busy_poll_seconds: float


class Checks(Struct, frozen=True):
    """What a version must do to succeed the live one."""

    max_drift: float | None = None
    promoted: bool = False  # its signature and answers may differ, and it may serve unprobed


class Load(Message):
    model: str
    folder: str
    files: ModelFiles
    address: str = ""
    origin: str = ""  # the path that the user knows
    scratch: str = ""  # a folder for hosted code, which the supervisor deletes
    gateway: str = ""  # the inner address through which hosted code calls other models
    slot: int = 0
    samples: Sequence[Recording] = ()
    samples_are_real: bool = False
    checks: Checks | None = None  # None if it succeeds no live version
    suggested: Plan | None = None  # tried first
    trust_suggested: bool = False  # it was settled for these very files, on this machine
    cautious: bool = False  # an earlier attempt died or hung, so run nothing optional or invented


class Retire(Message):
    """Exit once no router is connected."""


class Collect(Message):
    """Asks hosted code for its `Report`."""


class Vetted(Message):
    declaration: Declaration
    plan: Plan
    answers: list[bytes | None]  # to the samples; None where it has none
    synthetic: list[Recording]  # the invented requests that ran, for a successor to run too
    drift: float | None = None  # from the live version's answers


FaultKind = Literal["content", "unfit", "incompatible", "unprobed", "environment"]


class Failed(Message):
    kind: FaultKind
    reason: str


class Remarks(Message):
    """What the engine has to say since it began to serve."""

    remarks: list[str]


class Report(Message):
    report: bytes


ToWorker = Prepare | Load | Retire | Collect
FromWorker = Vetted | Failed | Remarks | Report
