"""How a graph swaps, on the simplest form: a chain."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.releases.helpers import command, during_a_load
from tests.server.helpers import stamp
from tests.support.clients import Load, Refused, predict
from tests.support.onnx_models import write_onnx
from tests.support.server import wait_until

ORT = ("--engine", "onnxruntime")
ZERO = {"x": np.zeros((1, 2), "float32")}


def write_adder(folder, takes, gives, amount, width="W"):
    graph = f"""(float[N,{width}] {takes}) => (float[N,{width}] {gives}) {{
        amount = Constant<value = float {{{amount}}}>()
        {gives} = Add({takes}, amount)
    }}"""
    return write_onnx(folder, graph)


class Chain:
    """Its answer to zeros is 1000 times the first model's number, plus the second's."""

    def __init__(self, serve, root) -> None:
        self.root, self._serve, self.port = root, serve, None
        self.write(1, 1)
        self.start()

    def start(self) -> None:
        folders = [self.root / "a", self.root / "b"]
        self.server = self._serve(folders, *ORT, "--gateways", "2", wait=False, port=self.port)
        self.port = self.server.port
        self.next_live()

    def restart(self) -> None:
        self.server.kill()
        self.start()

    def write(self, first=None, second=None, middle="y") -> None:
        if first is not None:
            write_adder(self.root / "a", "x", middle, 1000 * first)
        if second is not None:
            write_adder(self.root / "b", middle, "z", second)

    def release(self, *numbers, **options) -> None:
        self.write(*numbers, **options)
        stamp(self.root)

    def next_live(self) -> str:
        return re.search(r"version (\w+)", self.server.expect(r"graph 'a\+b': version \w+ is live"))[1]

    def answer(self) -> float:
        return predict(self.port, ZERO)["z"][0, 0]

    def pids(self, name) -> list[int]:
        (model,) = (model for model in self.server.status()["models"] if model["name"] == name)
        return [worker["pid"] for worker in model["workers"] if worker["state"] == "live"]

    def settle(self) -> None:
        predict(self.port, {"x": np.arange(4, dtype="float32").reshape(2, 2) * 1000})
        models = lambda: self.server.status()["models"]  # noqa: E731
        wait_until(lambda: all(worker["settled"] for model in models() for worker in model["workers"]))


@pytest.fixture
def chain(serve, tmp_path):
    return Chain(serve, tmp_path / "chain")


def test_no_request_sees_two_releases_or_a_dead_worker(chain):
    seen = {}

    def ask(client, number):
        x = np.full((1 + number % 2, 9000), number % 100, "float32")  # large enough for shared memory
        answer = client.predict({"x": x})
        (added,) = np.unique(answer["z"] - x)
        assert added % 1001 == 0 and seen.setdefault(answer.version, added) == added

    with Load(chain.port, ask, clients=4, transports=["proto", "grpc"]) as load:
        for number in range(2, 10):
            chain.release(number, number)
            version = chain.next_live()
            wait_until(lambda: version in seen or load.failures)  # noqa: B023
            if number % 4 == 0:
                os.kill(chain.pids("b")[0], 9)
                load.wait_for_more()
    assert load.failures == []
    assert sorted(seen.values()) == [1001 * number for number in range(1, 10)]


def test_an_unchanged_step_keeps_its_worker_and_rollbacks_walk_whole_releases(chain):
    chain.settle()
    kept = chain.pids("b")
    chain.release(2)
    chain.next_live()
    assert (chain.answer(), chain.pids("b")) == (2001, kept)
    chain.release(None, 2)
    chain.next_live()
    for expected in (2001, 1001):
        command(chain.server, "rollback")
        assert chain.answer() == expected
    chain.restart()
    assert chain.answer() == 1001
    chain.release(3)  # different content for one step makes a new release of both
    wait_until(lambda: chain.answer() != 1001)
    assert chain.answer() == 3002


def test_a_rollback_that_one_step_cannot_make_is_made_by_none(chain):
    chain.settle()
    chain.release(2, 2)
    chain.next_live()
    with ThreadPoolExecutor() as threads, during_a_load(chain.server, "b") as (pid, has_begun):
        failing = threads.submit(command, chain.server, "rollback", succeeds=False)
        wait_until(has_begun)
        os.kill(pid, 9)
    message = failing.result()
    assert chain.answer() == 2002
    assert "it goes back together with 'b', which cannot" in message
    command(chain.server, "rollback")
    assert chain.answer() == 1001


def test_one_bad_step_holds_back_the_whole_release_also_across_a_restart(chain):
    chain.write(2, 2)
    os.truncate(chain.root / "b/model.onnx", 30)
    stamp(chain.root)
    chain.server.expect("model 'a'.*is held back: it swaps together with 'b'")
    assert chain.answer() == 1001
    chain.restart()
    assert chain.answer() == 1001
    (chain.root / "a/model.onnx").unlink()  # the step that was only waiting is now the bad one
    stamp(chain.root / "a")
    chain.server.expect("model 'a'.*is unusable")
    chain.write(None, 2)
    stamp(chain.root / "b")
    assert "model 'b'" in chain.server.expect("is held back: it swaps together with 'a'|is live")
    assert chain.answer() == 1001
    chain.release(2)
    chain.next_live()
    assert chain.answer() == 2002


def test_a_change_between_steps_needs_both_and_a_promotion(chain):
    chain.settle()
    chain.release(2, middle="other")
    chain.server.expect("model 'a'.*is rejected.*hotserve promote")
    assert "step 'b' needs 'y' from step 'a', which has 'other'" in command(
        chain.server, "promote", succeeds=False
    )
    assert chain.answer() == 1001
    chain.release(None, 2, middle="other")
    chain.server.expect("model 'b'.*is rejected")
    command(chain.server, "promote")
    assert chain.answer() == 2002


def test_a_steps_failure_names_it_and_fails_only_that_request(serve, tmp_path):
    folders = [write_adder(tmp_path / "a", "x", "y", 1), write_adder(tmp_path / "b", "y", "z", 2, width=2)]
    server = serve(folders, *ORT)
    with pytest.raises(Refused, match=r"in step 'b': .*\[1, 3\]") as refusal:
        predict(server.port, {"x": np.zeros((1, 3), "float32")})
    assert (refusal.value.status, predict(server.port, ZERO)["z"].tolist()) == (400, [[3, 3]])


def test_a_tensor_that_does_not_fit_is_an_error_at_load(serve, tmp_path):
    folders = [
        write_adder(tmp_path / "a", "x", "y", 1, width=3),
        write_adder(tmp_path / "b", "y", "z", 2, width=2),
    ]
    server = serve(folders, *ORT, wait=False)
    assert server.wait() == 1
    assert "cannot serve the chain: step 'b' has input 'y' as float32 of shape [-1, 2], but" in server.log
