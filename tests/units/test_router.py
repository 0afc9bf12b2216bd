"""The core's shape, with a hand-driven worker at the other end of a real socket."""

import asyncio
import secrets
from collections import Counter

import numpy as np
import pytest

from serving.channel.arena import REGION_BYTES, Arena
from serving.channel.control import Target
from serving.channel.data import Cancel, End, Reply, Started, ToWorker
from serving.channel.frames import Channel, FrameReader, encode_frame
from serving.channel.sockets import listen_at
from serving.core.config import Limits
from serving.core.declaration import Declaration, Served
from serving.core.errors import Cancelled, InternalError, NotFound
from serving.core.graph import REQUEST, Graph, Step
from serving.core.request import Request, SequenceStep
from serving.core.spec import ModelSpec, TensorSpec
from serving.core.tensor import NamedTensor, Tensor
from serving.router.router import Router


class Worker:
    def __init__(self, version: str, inputs=(), **traits) -> None:
        served = Served(version, "", Declaration("paddle", ModelSpec(inputs, ()), **traits))
        self.target = lambda weight=1, **trial: Target(served, weight, (address,), **trial)
        address = f"hotserve-test/{secrets.token_hex(8)}"
        self.listener = listen_at(address)
        self.inbox = asyncio.Queue()
        self.channel = Channel(ToWorker, self.inbox.put_nowait)


class Outcome(asyncio.Queue):
    reply = end = asyncio.Queue.put_nowait


async def route(table, *workers, arena=None, on_doubt=None):
    arena = arena or Arena(memoryview(bytearray(1)), 0)
    router = Router(arena, Limits(), None, lambda *_: None, on_doubt, lambda: None)
    await router.set_routes(table)
    for worker in workers:
        await worker.channel.attach(worker.listener.accept()[0])
    return router


def asynchronous(test):
    def run():
        asyncio.run(asyncio.wait_for(test(), 30))

    run.__name__ = test.__name__
    return run


@asynchronous
async def test_an_opaque_request_streams_replies_and_holds_its_version_until_it_ends():
    old = Worker("old")
    router = await route({"m": {"": [old.target()]}}, old)
    router.submit(Request("m", payload=b"ask", parameters={"n": 2}), outcome := Outcome())
    run = await old.inbox.get()
    assert (run.payload, run.parameters) == (b"ask", {"n": 2})
    await router.set_routes({"m": {"": []}})
    for word in (b"one", b"two"):
        old.channel.send(Reply(run.id, [], word, 0, 0, last=False))
        response = await outcome.get()
        assert (response.version, response.payload) == ("old", word)
    old.channel.send(End(run.id, None))
    assert await outcome.get() is None
    await old.channel.closed


@asynchronous
async def test_only_stateless_requests_run_again_and_only_once():
    first, second, code = Worker("v"), Worker("v"), Worker("c", rerun="vetting")
    router = await route({"m": {"": [first.target()]}, "code": {"": [code.target()]}}, first, code)
    requests = [Request("m"), Request("m", sequence=SequenceStep("s")), Request("code", payload=b"")]
    outcomes = [Outcome() for _ in requests]
    for request, outcome, worker in zip(requests, outcomes, (first, first, code), strict=True):
        router.submit(request, outcome)
        assert (await worker.inbox.get()).alone is False
    first.channel.close()
    code.channel.close()
    assert [type(await outcome.get()) for outcome in outcomes[1:]] == [InternalError] * 2
    await router.set_routes({"m": {"": [second.target()]}})
    await second.channel.attach(second.listener.accept()[0])
    retry = await second.inbox.get()
    assert retry.alone and outcomes[0].empty()
    second.channel.send(Started(retry.id))
    second.channel.close()
    assert isinstance(await outcomes[0].get(), InternalError)


@asynchronous
async def test_labels_route_to_weighted_versions():
    stable, canary = Worker("stable"), Worker("canary")
    table = {"m": {"": [stable.target(9), canary.target(1)], "2": [canary.target()]}}
    router = await route(table, stable, canary)
    calls = [router.submit(Request("m"), Outcome()) for _ in range(1000)]
    assert 40 < Counter(call.link.served.version for call in calls)["canary"] < 180
    assert router.submit(Request("m", label="2"), Outcome()).link.served.version == "canary"
    router.submit(Request("m", label="3"), outcome := Outcome())
    assert isinstance(await outcome.get(), NotFound)


@asynchronous
async def test_a_cancelled_request_keeps_its_shared_memory_until_the_worker_lets_go():
    arena = Arena(np.empty(REGION_BYTES, np.uint8).data, 0)
    worker = Worker("v", (TensorSpec("x"),))
    router = await route({"m": {"": [worker.target()]}}, worker, arena=arena)
    large = [NamedTensor("x", "", Tensor(np.zeros(1 << 20, np.uint8)))]
    router.submit(Request("m", large), outcome := Outcome()).cancel()
    assert isinstance(await outcome.get(), Cancelled)
    run = await worker.inbox.get()
    assert run.inputs[0].data == 0 and await worker.inbox.get() == Cancel(run.id)
    assert arena.allocate(REGION_BYTES) is None
    worker.channel.send(End(run.id, None))
    await router.set_routes({})
    await worker.channel.closed
    assert arena.allocate(REGION_BYTES) is not None


@pytest.mark.parametrize("view", [np.frombuffer, np.asarray, lambda slot: np.ndarray((2,), "f4", slot, 8)])
def test_any_view_of_a_slot_keeps_it_taken(view):
    arena = Arena(np.empty(REGION_BYTES, np.uint8).data, 0)
    kept = view(arena.allocate(REGION_BYTES))[1:]
    assert arena.allocate(1) is None
    del kept
    assert arena.allocate(1) is not None


@pytest.mark.parametrize("seed", range(5))
def test_frames_survive_any_split(seed):
    rng = np.random.default_rng(seed)
    messages = [rng.bytes(size) for size in rng.choice([0, 1, 100, 65520, 65530, 200_000], 40)]
    stream = memoryview(b"".join(encode_frame([message]) for message in messages))
    reader, received = FrameReader(memoryview), []
    while stream:
        count = min(len(stream), len(reader.space()), rng.choice([1, 7, 9, 5000, 10**6]))
        reader.space()[:count], stream = stream[:count], stream[count:]
        received += reader.advance(count)
    assert received == messages


@asynchronous
async def test_a_nested_graph_ends_once_if_its_answer_makes_the_outer_one_fail():
    def graph(name, *models):
        steps = tuple(
            Step(model, model, after=(before,))
            for before, model in zip((REQUEST, *models), models, strict=False)
        )
        declaration = Declaration("paddle", ModelSpec((), ()), rerun="never", graph=Graph(steps))
        return {"": [Target(Served(name, "", declaration), 1, ())]}

    escaped = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: escaped.append(context))
    worker = Worker("v")
    table = {"m": {"": [worker.target()]}, "inner": graph("i", "m"), "outer": graph("o", "inner", "gone")}
    router = await route(table, worker)
    router.submit(Request("outer"), outcome := Outcome())
    worker.channel.send(Reply((await worker.inbox.get()).id, [], None, 0, 0, last=True))
    assert "in step 'gone'" in str(await outcome.get())
    await asyncio.sleep(0)
    assert (escaped, router.collect().pending) == ([], [])
