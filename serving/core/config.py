"""Everything that a server is told at its start. Each dialect's flags translate into this."""

from msgspec import Struct

from serving.core.observation import Observation
from serving.core.policy import ReleasePolicy
from serving.core.security import Security
from serving.core.tls import Tls


class Limits(Struct, frozen=True):
    max_body_bytes: int = 512 << 20
    max_queue: int = 1024  # unanswered requests in each gateway
    request_timeout: float = 200.0  # for a stream, from each reply to the next
    run_timeout: float = 60.0
    load_timeout: float = 300.0
    max_connections: int = 16384  # in each gateway
    min_pending_bytes: int = 128 << 20  # a low limit on one body must not turn a crowd of small ones away

    @property
    def max_pending_bytes(self) -> int:
        """How much request data a gateway holds before it refuses more."""
        return max(2 * self.max_body_bytes, self.min_pending_bytes)

    @property
    def stall_seconds(self) -> float:
        """How often a client that owes bytes must show progress."""
        return min(max(self.request_timeout, 1.0), 30.0)

    @property
    def upload_seconds(self) -> float:
        """For the whole of a request to arrive."""
        return max(self.request_timeout, 10 * self.stall_seconds)


class MetricNames(Struct, frozen=True):
    """A dialect's names for the request counters, by their field in `Counters`."""

    counters: dict[str, str]
    labels: dict[str, str]


class Listener(Struct, frozen=True):
    """A port. Those with the same role offer the same endpoints."""

    role: str
    host: str
    port: int
    dialects: tuple[str, ...]  # whose protocols it speaks; the first wins where they overlap
    grpc_only: bool = False  # grpcio listens itself, which saves the relay
    tls: Tls | None = None  # in place of the server's


class ServerConfig(Struct, frozen=True):
    dialect: str
    settings: bytes  # the dialect's own
    port: int  # by which commands find this server
    listeners: tuple[Listener, ...]
    state_folder: str
    home: str  # a bare `stop` ends the servers that share its home
    gateways: int = 1
    grpc_transport: str = "grpcio"  # or "native"
    gpus: tuple[int, ...] = ()  # every card that a model may be put on
    metrics_port: int | None = None
    metric_names: MetricNames | None = None
    cache_bytes: int = 0
    busy_poll_seconds: float = 0.0  # how long gateways and workers stay awake after a request
    stop_delay: float = 0.0  # unready but still serving, before the drain
    drain_seconds: float = 25.0  # under the 30 s after which Kubernetes kills a pod
    limits: Limits = Limits()
    policy: ReleasePolicy = ReleasePolicy()
    observation: Observation = Observation()
    security: Security = Security()

    def tls_of(self, listener: Listener) -> Tls | None:
        return listener.tls or (None if listener.role == "metrics" else self.security.tls)
