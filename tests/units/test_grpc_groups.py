import asyncio
from types import SimpleNamespace

import pytest

from serving.gateway import grpc_groups


@pytest.fixture
def arrivals(monkeypatch):
    """Calls that come 0.3 ms apart, with the loop busy for a share of that time."""
    clock = SimpleNamespace(now=1.0, cpu=0.0)
    fake = SimpleNamespace(monotonic=lambda: clock.now, thread_time=lambda: clock.cpu)
    monkeypatch.setattr(grpc_groups, "time", fake)

    def arrive(groups, count, busy=1.0):
        turns = []
        for _ in range(count):
            clock.now, clock.cpu = clock.now + 0.0003, clock.cpu + 0.0003 * busy
            turns.append(groups.join())
        return turns

    return arrive


def test_no_call_waits_while_the_loop_has_time(arrivals):
    async def check():
        assert arrivals(grpc_groups.Groups(), 100, busy=0.5) == [None] * 100

    asyncio.run(check())


def test_a_full_group_goes_on_at_once_even_if_a_call_has_left(arrivals):
    async def check():
        arrivals(groups := grpc_groups.Groups(), 16)
        turns = arrivals(groups, 7)
        assert not any(turn.done() for turn in turns)
        turns[0].cancel()
        assert all(turn.done() for turn in turns + arrivals(groups, 1))

    asyncio.run(check())


def test_a_group_that_does_not_fill_goes_on_and_the_next_calls_do_not_wait(arrivals):
    async def check():
        arrivals(groups := grpc_groups.Groups(), 16)
        await asyncio.gather(*arrivals(groups, 3))
        assert arrivals(groups, 24) == [None] * 24

    asyncio.run(check())
