"""A worker's queues."""

import math
import time

import pytest

from serving.channel.data import End, new_run
from serving.core.declaration import QueuePolicy, Schedule, SequencePolicy
from serving.core.errors import QUEUE_FULL, QUEUE_TIMEOUT
from serving.core.request import Request, SequenceStep
from serving.worker.jobs import Job, Peer
from serving.worker.sequence_queue import queue_for


class Bench:
    """A queue with one router, whose requests are known by their names."""

    def __init__(self, max_rows=4, **schedule) -> None:
        self.queue = queue_for(Schedule(max_rows, **schedule), max_rows)
        self.ended: dict[str, tuple] = {}
        self.jobs: dict[str, Job] = {}
        self.peer = Peer(self._hear)

    def _hear(self, message: End) -> None:
        self.ended[list(self.jobs)[message.id]] = message.error

    def add(self, *names, rows=1, kind=(), pin=None, deadline=math.inf, **fields) -> None:
        for name in names:
            run = new_run(len(self.jobs), Request("m", name=name, **fields), [], deadline, False, pin)
            self.jobs[name] = Job(self.peer, run, {}, kind, rows)
            self.queue.add(self.jobs[name])

    def step(self, name: str, pin: int, start=False, end=False) -> None:
        self.add(name, pin=pin, sequence=SequenceStep(pin, start, end))
        if end:
            self.queue.unpin(self.peer, pin)

    def cancel(self, *names: str) -> None:
        for name in names:
            self.peer.cancel(self.jobs[name].request.id)
        self.queue.heard_cancellations()

    def run(self, during=lambda job: None) -> list[str]:
        jobs = self.queue.take()
        for job in jobs:
            job.started_us = 1
            during(job)
        self.queue.ran(jobs)
        return [job.request.name for job in jobs]


@pytest.fixture
def clock(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def sequences(slots: int, **policy) -> Bench:
    return Bench(sequences=SequencePolicy(slots, 1.0, **policy))


def test_a_batch_takes_what_fits_and_shapes_take_turns():
    bench = Bench()
    bench.add("a", "b", "c", rows=2)
    bench.add("other", kind="wide")
    bench.add("x", "y", kind=None)
    assert [bench.run() for _ in range(6)] == [["a", "b"], ["other"], ["x"], ["c"], ["y"], []]
    assert bench.queue.due_at == math.inf


def test_a_delay_ends_when_it_has_passed_or_the_batch_is_full_or_preferred(clock):
    bench = Bench(delay=2.0, preferred_rows=(2,))
    bench.add("a")
    assert (bench.run(), bench.queue.due_at) == ([], 102.0)
    bench.add("b", "c")
    assert [bench.run(), bench.run()] == [["a", "b"], []]
    clock[0] = 102.0
    assert bench.run() == ["c"]
    bench.add("full", rows=4)
    assert bench.run() == ["full"]


def test_the_most_urgent_go_first_and_an_unknown_priority_is_the_default():
    bench = Bench(1, levels=3, default_level=2)
    for name, priority in {"low": 3, "plain": 0, "wild": 9, "high": 1}.items():
        bench.add(name, priority=priority)
    assert [bench.run() for _ in range(4)] == [["high"], ["plain"], ["wild"], ["low"]]


def test_a_full_level_refuses_until_it_has_room_again():
    bench = Bench(1, levels=2, default_level=2, policies={2: QueuePolicy(max_size=1)})
    bench.add("a", "b")
    bench.add("urgent", priority=1)
    assert {name: error[2] for name, error in bench.ended.items()} == {"b": QUEUE_FULL}
    bench.cancel("a")
    assert bench.run() == ["urgent"]
    bench.add("c", "d")
    assert (bench.run(), set(bench.ended)) == (["c"], {"a", "b", "d"})


def test_a_timeout_rejects_and_a_request_may_only_shorten_it(clock):
    bench = Bench(policy=QueuePolicy(timeout=5.0, allow_override=True))
    bench.add("short", queue_timeout=1.0)
    bench.add("long", queue_timeout=60.0)
    clock[0] += 2
    bench.queue.sweep()
    assert list(bench.ended) == ["short"]
    clock[0] += 4
    assert (bench.run(), bench.ended["long"][2]) == ([], QUEUE_TIMEOUT)


def test_a_timeout_that_delays_puts_a_request_behind_the_others(clock):
    bench = Bench(1, policy=QueuePolicy(timeout=1.0, on_timeout="delay"))
    bench.add("late")
    clock[0] += 2
    bench.add("fresh")
    assert ([bench.run(), bench.run()], bench.ended) == ([["fresh"], ["late"]], {})


def test_expired_and_cancelled_requests_are_ended_and_not_run():
    bench = Bench()
    bench.add("expired", deadline=0.0)
    bench.add("cancelled", "wanted")
    bench.cancel("cancelled")
    assert (bench.run(), set(bench.ended)) == (["wanted"], {"expired", "cancelled"})


def test_a_sequence_keeps_its_slot_and_its_order_and_the_oldest_waiting_one_follows():
    bench = sequences(2)
    for pin, name in enumerate("abcd"):
        bench.step(f"{name}1", pin, start=True)
    bench.step("a2", 0)
    bench.step("b2", 1, end=True)
    assert [bench.run() for _ in range(4)] == [["a1", "b1"], ["a2", "b2"], ["c1"], []]
    bench.queue.unpin(bench.peer, 0)
    assert bench.run() == ["d1"]
    slots = {name: job.slot for name, job in bench.jobs.items()}
    assert slots == {"a1": 0, "a2": 0, "d1": 0, "b1": 1, "b2": 1, "c1": 1}


def test_a_sequence_whose_start_was_dropped_still_starts():
    bench = sequences(1)
    bench.step("first", 0, start=True)
    bench.step("second", 0)
    bench.step("third", 0)
    bench.cancel("first")
    assert [bench.run() for _ in range(3)] == [[], ["second"], ["third"]]
    assert [bench.jobs[name].request.sequence.start for name in ("second", "third")] == [True, False]


def test_requests_that_give_up_on_a_slot_are_ended_while_it_is_still_taken():
    bench = sequences(1)
    bench.step("holder", 0, start=True)
    assert bench.run() == ["holder"]
    names = [f"waiter {pin}" for pin in range(1, 1500)]
    for pin, name in enumerate(names, 1):
        bench.step(name, pin, start=True, end=True)
    bench.cancel(*names)
    assert list(bench.ended) == names
    bench.step("next", 1500, start=True)
    bench.queue.unpin(bench.peer, 0)
    assert bench.run() == ["next"]


def test_a_router_that_dies_frees_its_slots():
    bench = sequences(1)
    bench.step("running", 0, start=True)
    bench.step("waiting", 1, start=True)
    gone, bench.peer = bench.peer, Peer(bench.peer.send)
    gone.is_gone = True
    bench.queue.unpin(gone, None)
    bench.step("new", 0, start=True)
    assert [bench.run(), bench.run()] == [[], ["new"]]


def test_a_postponed_request_keeps_its_slot_and_shares_batches_with_newcomers():
    bench = sequences(2, iterative=True)
    bench.add("a")
    assert bench.run(Job.postpone) == ["a"]
    bench.add("b", "c")
    assert [bench.jobs[name].request.sequence.start for name in "ab"] == [False, True]
    assert [bench.run(), bench.run(), bench.run()] == [["a", "b"], ["c"], []]
    assert len({job.request.sequence.key for job in bench.jobs.values()}) == 3
