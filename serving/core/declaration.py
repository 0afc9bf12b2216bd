"""What a loaded version says about itself: its tensors, and how its requests are to be handled."""

from typing import Literal

from msgspec import Struct, field

from serving.core.graph import Graph
from serving.core.spec import ModelSpec

# Whether a request that has reached the model may be run again: never; on a candidate, as a sample; or
# also as a retry, and on the version before.
Rerun = Literal["never", "vetting", "always"]


class QueuePolicy(Struct, frozen=True):
    """For the requests of one priority that wait in one worker. 0 is no limit."""

    max_size: int = 0
    timeout: float = 0.0
    on_timeout: Literal["reject", "delay"] = "reject"  # "delay" puts it behind the others
    allow_override: bool = False  # a request's own `queue_timeout` counts, if it is shorter


class SequencePolicy(Struct, frozen=True):
    """A sequence stays on one worker, which runs its requests in order and one at a time."""

    slots: int  # sequences that a worker holds at once; more wait for one to end
    idle_seconds: float
    needs_start: bool = True  # if not, an unknown key starts one
    iterative: bool = False  # jobs may be postponed, and one without a key is a sequence of its own


class Schedule(Struct, frozen=True):
    """How a worker forms batches."""

    max_rows: int = 1  # for hosted code; vetting decides for a tensor engine
    quick_rows: int = 0  # the least limit, where vetting batches a model whose run costs next to nothing
    has_rows: bool = True  # if not, a request counts as one row, whatever its shapes
    ragged: tuple[str, ...] = ()  # inputs whose shapes may differ within a batch of hosted code
    delay: float = 0.0  # how long a request may wait for company
    preferred_rows: tuple[int, ...] = ()  # such a batch waits no longer
    levels: int = 0  # priorities run from 1, the most urgent, to this
    default_level: int = 0
    policy: QueuePolicy = QueuePolicy()
    policies: dict[int, QueuePolicy] = field(default_factory=dict)  # for levels that have their own
    sequences: SequencePolicy | None = None


class Declaration(Struct, frozen=True):
    dialect: str
    spec: ModelSpec
    details: bytes = b""  # the dialect's own, such as a completed config
    schedule: Schedule = field(default_factory=Schedule)
    rerun: Rerun = "always"
    cacheable: bool = True
    run_timeout: float | None = None  # in place of the server's
    graph: Graph | None = None  # in place of a worker
    notes: tuple[str, ...] = ()  # for the log and the status, such as a setting that is not honoured


class Served(Struct, frozen=True):
    """A version that has traffic."""

    version: str
    label: str
    declaration: Declaration
