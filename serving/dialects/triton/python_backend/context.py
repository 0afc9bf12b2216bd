"""The one model that this worker hosts, for the functions that take no model as an argument."""

import asyncio
import threading
from functools import cached_property
from pathlib import Path

from serving.core.runtime import Host


class _Context:
    host: Host
    version_folder: Path
    log_verbose = False

    @cached_property
    def loop(self) -> asyncio.AbstractEventLoop:
        """In a thread of its own, so that a model's tasks go on between batches."""
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, name="coroutines", daemon=True).start()
        return loop


context = _Context()
