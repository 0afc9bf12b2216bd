import random
from collections import defaultdict
from dataclasses import replace

import pytest

from serving.supervisor.reconcile import Promote, Retire, Situation, Start, State, WorkerView, next_step


def each(slots):
    return defaultdict(lambda: slots)


@pytest.mark.parametrize("rolling", [False, True])
@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize("seed", range(20))
def test_any_run_of_releases_and_deaths_ends_on_the_last_release(seed, slots, rolling):
    rng = random.Random(seed)
    workers: dict[int, WorkerView] = {}
    serving, wanted = None, "v0"
    for turn in range(400):
        candidate = None if wanted == serving else wanted
        step = next_step(Situation(each(slots), list(workers.values()), serving, candidate, rolling))
        live_before = {worker.slot for worker in workers.values() if worker.state is State.LIVE}
        match step:
            case Start(slot, version):
                workers[turn] = WorkerView(turn, slot, version, State.LOADING)
            case Promote(ids):
                for promoted in (workers[key] for key in ids):
                    assert promoted.state is State.VETTED
                    for old in [
                        w for w in workers.values() if (w.slot, w.state) == (promoted.slot, State.LIVE)
                    ]:
                        workers[old.id] = replace(old, state=State.DRAINING)
                    workers[promoted.id] = replace(promoted, state=State.LIVE)
            case Retire(key):
                if workers[key].state is State.LIVE:
                    assert rolling and len(live_before) == slots
                workers[key] = replace(workers[key], state=State.DRAINING)
            case None if turn < 200 and rng.random() < 0.2:
                wanted = rng.choice([f"v{turn}", serving or wanted])
            case None if workers:
                worker = rng.choice(list(workers.values()))
                if worker.state is State.DRAINING or (turn < 200 and rng.random() < 0.2):
                    del workers[worker.id]
                elif worker.state is State.LOADING:
                    workers[worker.id] = replace(worker, state=State.VETTED)
        live = [worker.version for worker in workers.values() if worker.state is State.LIVE]
        if rolling:
            assert len({worker.slot for worker in workers.values()}) == len(workers)
        else:
            assert len(set(live)) <= 1
        if len(live) == slots and len(set(live)) == 1:
            serving = live[0]
    assert [(worker.version, worker.state) for worker in workers.values()] == [(wanted, State.LIVE)] * slots


def test_repair_comes_before_a_candidate_and_tuning_after():
    live = WorkerView(0, 0, "old", State.LIVE)
    assert next_step(Situation(each(2), [live], "old", "new")) == Start(1, "old")
    assert next_step(Situation(each(1), [live], "old", "new", due_for_tuning=frozenset({0}))) == Start(
        0, "new"
    )
    assert next_step(Situation(each(1), [live], "old", None, due_for_tuning=frozenset({0}))) == Start(
        0, "old"
    )
    tuning = WorkerView(1, 0, "old", State.LOADING)
    assert next_step(Situation(each(1), [live, tuning], "old", "new")) == Retire(1)
    assert next_step(Situation(each(1), [live], "old", None, True, due_for_tuning=frozenset({0}))) == Retire(
        0
    )
    assert next_step(Situation(each(2), [live], "old", None, may_repair=False)) is None
