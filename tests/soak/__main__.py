"""Publishes releases under load, a quarter of them bad, while processes are killed and the remote fails.

It passes if no request fails, every answer is that of the good release which it names, every good release
goes live, and every bad one is turned down for its own fault.
"""

import argparse
import contextlib
import itertools
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from tests.monitor.helpers import Monitor
from tests.soak.releases import FAULTS, REJECTED, Release, make_release
from tests.support.clients import Load
from tests.support.models import LINEAR_WEIGHTS
from tests.support.remote import FileServer, cut, status
from tests.support.server import Server, wait_until

SERVER_FLAGS = ("--max_drift", "0.5", "--load_timeout", "10", "--gateways", "2")
MEAN_SECONDS_BETWEEN_BLOWS = 1.5
# For each release. One that hangs is judged only once a load reaches its timeout.
MOST_LOADS_KILLED = 3


class Soak:
    def __init__(self, home: Path, remote: FileServer, seed: int) -> None:
        self.home, self.remote = home, remote
        self.biases: dict[str, float] = {}  # of the good releases, by digest
        self.tally: Counter[str] = Counter()
        self.stop = threading.Event()
        self._random = random.Random(seed)
        self.publish(make_release(0, None, home))
        self._start_monitor()
        self.monitor.expect("installed release")
        self.server = Server(home / "deploy_model", home, *SERVER_FLAGS)

    def publish(self, release: Release) -> None:
        self._loads_killed = 0
        if release.digest:
            self.biases[release.digest] = release.bias
        release.upload(self.remote.root)

    def request(self, client, number: int) -> None:
        x = np.random.default_rng(number).uniform(-9, 9, (1 + number % 3, 13)).astype("float32")
        answer = client.predict({"x": x})
        assert answer.version in self.biases, f"an answer came from bad release {answer.version}"
        np.testing.assert_allclose(
            answer["price"], x @ LINEAR_WEIGHTS + self.biases[answer.version], atol=1e-3
        )

    def outcome(self, release: Release, published_at: float) -> str | None:
        model = self.server.model()
        problem, monitor = model["problem"], model["monitor"]
        if release.fault is None:
            return "good releases that went live" if model["version"] == release.digest else None
        if release.fault in REJECTED:
            is_new = problem and problem["time"] > published_at
            is_turned_down = is_new and re.search(REJECTED[release.fault][1], problem["detail"])
        else:
            is_new = monitor["polled_at"] > published_at and monitor["state"] == "update failed"
            is_turned_down = is_new and re.search("digest|damaged|cut short", monitor["error"])
        return f"turned down: {release.fault}" if is_turned_down else None

    def strike_at_random(self) -> None:
        blows = [self._kill_a_worker, self._kill_a_worker, self._kill_the_monitor, self._cut_the_remote]
        while not self.stop.wait(self._random.expovariate(1 / MEAN_SECONDS_BETWEEN_BLOWS)):
            self._random.choice(blows)()

    def _start_monitor(self) -> None:
        self.monitor = Monitor(["--remote_path", self.remote.url, "--interval", "0.05"], self.home)

    def _kill_a_worker(self) -> None:
        model = self.server.model()
        workers = [
            (each["pid"], each["state"])
            for each in model["workers"]
            if each["state"] != "loading" or self._loads_killed < MOST_LOADS_KILLED
        ]
        pid, state = self._random.choice(
            [*workers, *((pid, "standby") for pid in model["standby_pids"]), (None, "")]
        )
        for process in self.server.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.pid == pid:
                    process.kill()
                    self._loads_killed += state == "loading"
                    self.tally[f"kill -9 of a {state} worker"] += 1

    def _kill_the_monitor(self) -> None:
        self.monitor.kill()
        self._start_monitor()
        self.tally["kill -9 of the monitor"] += 1

    def _cut_the_remote(self) -> None:
        path, fault = self._random.choice(
            [("fluid_time_file", status(500)), ("fluid_time_file", status(404)), ("model.tar", cut(600))]
        )
        self.remote.faults[path] = fault
        self.stop.wait(self._random.uniform(0.1, 1))
        self.remote.faults.clear()
        self.tally["outages of the remote"] += 1


def soak(home: Path, releases: int, clients: int, seed: int) -> bool:
    faults = itertools.cycle(FAULTS)
    plan = [next(faults) if number % 4 == 0 else None for number in range(releases)]
    random.Random(seed).shuffle(plan)
    with FileServer(home / "remote") as remote, contextlib.ExitStack() as stack:
        run = Soak(home, remote, seed)
        stack.callback(lambda: run.monitor.kill())
        stack.callback(run.server.kill)
        stack.callback(lambda: (home / "server.log").write_text(run.server.log))
        run.server.next_live()
        load = stack.enter_context(Load(run.server.port, run.request, clients))
        (striker := threading.Thread(target=run.strike_at_random)).start()
        stack.callback(striker.join)
        stack.callback(run.stop.set)
        for number, fault in enumerate(plan, 1):
            release, now = make_release(number, fault, home), time.time()
            print(f"release {number} of {releases}: {fault or 'good'}", flush=True)
            run.publish(release)
            run.tally[wait_until(partial(run.outcome, release, now))] += 1
            if load.failures:
                break
    print(*(f"{count:6} {what}" for what, count in sorted(run.tally.items())), sep="\n")
    print(
        f"{sum(load.calls)} requests answered and checked, {len(load.failures)} failed",
        *load.failures,
        sep="\n",
    )
    return not load.failures


def main() -> int:
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__)
    parser.add_argument("--releases", type=int, default=200)
    parser.add_argument("--clients", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="hotserve-soak-") as home:
        passed = False
        try:
            passed = soak(Path(home), flags.releases, flags.clients, flags.seed)
        finally:
            if not passed and (log := Path(home, "server.log")).exists():
                print(*log.read_text().splitlines()[-60:], sep="\n")
    return 0 if passed else 1


sys.exit(main())
