"""A real server on a scratch copy of a model, brought to the state in which it is measured."""

import contextlib
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from benchmarks.load import measure
from benchmarks.report import Faults, say
from benchmarks.subject import Deployment, Subject
from benchmarks.workload import Workload
from tests.support.program import PATIENCE
from tests.support.server import Server, free_port

_SETTLING_SECONDS = 20.0
_POLL_SECONDS = 0.25  # each status asks the GPU's driver, so it is not asked for often
_MOST_IDLE_POLLS = 20


class Served(Server):
    def __init__(
        self, deployment: Deployment, home: Path, flags: Sequence[str], env: Mapping[str, str] | None
    ) -> None:
        self.deployment = deployment
        self.grpc_port = port = free_port()
        while port == self.grpc_port:
            port = free_port()
        super().__init__(deployment.folder, home, "--grpc_port", self.grpc_port, *flags, port=port, env=env)

    def settle(self, workload: Workload) -> None:
        """Sends real requests until vetting has chosen how to run the model."""
        deadline = time.monotonic() + _SETTLING_SECONDS
        while True:
            measure(self.port, workload, clients=1, seconds=0.1, warm_up=0)
            self.rest()
            workers = self.workers()
            if all(worker["settled"] for worker in workers) or time.monotonic() > deadline:
                break
        self.rest()  # vetting may have ended only just now
        for worker in workers:
            say(
                f"{worker['setup']} on {worker['device']}, {'' if worker['settled'] else 'NOT '}settled: "
                f"{worker['lanes']} lanes, batches up to {worker['max_batch_rows']}, "
                f"drift {worker['drift'] or 0:.1e}, {len(self.status()['gateway_pids'])} gateways"
            )
            for note in worker["notes"]:
                say(f"  {note}")

    def rest(self) -> None:
        """Waits until every worker is live or in reserve, and the standbys have opened their devices.

        The status does not say the latter, but a standby that is ready uses no CPU.
        """
        deadline = time.monotonic() + PATIENCE
        while True:
            model = self.model()
            states = [worker["state"] for worker in model["workers"] if worker["state"] != "reserve"]
            if set(states) == {"live"} and len(model["standby_pids"]) == len(states):
                break
            if time.monotonic() > deadline:
                raise TimeoutError(f"the server did not come to rest: {model}")
            time.sleep(_POLL_SECONDS)
        for standby in map(psutil.Process, model["standby_pids"]):
            for _ in range(_MOST_IDLE_POLLS):
                if standby.cpu_percent(_POLL_SECONDS) < 5 and standby.status() == psutil.STATUS_SLEEPING:
                    break

    def setup(self) -> str:
        return str(self.workers()[0]["setup"])


@contextlib.contextmanager
def serve(
    subject: Subject,
    workload: Workload,
    faults: Faults,
    flags: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    change_weights: bool = False,
) -> Iterator[Served]:
    """Prints the server's log if the block raises, or adds to `faults`."""
    say(f"serving {subject.name} {' '.join(flags)}")
    with tempfile.TemporaryDirectory(prefix="hotserve-benchmark-") as scratch:
        deployment = Deployment(Path(scratch, "deploy", "model"), subject, change_weights)
        server = Served(deployment, Path(scratch), flags, env)
        known, is_sound = len(faults.found), False
        try:
            server.next_live()
            server.settle(workload)
            yield server
            is_sound = len(faults.found) == known
        finally:
            server.kill()
            if not is_sound:
                print("The server's log:\n", *server.lines[-100:], sep="", file=sys.stderr, flush=True)
