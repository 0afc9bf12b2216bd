import asyncio

import pytest

from serving.supervisor.waiting import wait_at_most


@pytest.mark.parametrize("turns", range(4))
def test_a_cancellation_that_comes_with_the_event_is_not_lost(turns):
    async def check():
        event = asyncio.Event()
        waiting = asyncio.create_task(wait_at_most(event, 60))
        for _ in range(3):
            await asyncio.sleep(0)
        event.set()
        for _ in range(turns):
            await asyncio.sleep(0)
        was_running = waiting.cancel()
        await asyncio.wait([waiting])
        assert waiting.cancelled() == was_running

    asyncio.run(check())
