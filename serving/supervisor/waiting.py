"""A bounded wait for the supervisor's endless loops."""

import asyncio
import contextlib


async def wait_at_most(event: asyncio.Event, seconds: float) -> None:
    """Always lets other tasks run. Python 3.11's `wait_for` drops a cancellation that comes together with
    the event, and a loop that misses its cancellation keeps the server from exiting."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await asyncio.create_task(event.wait())
