"""A replica's folder on its node.

A replica takes the first folder that no other holds, and leaves it for its successor. So a killed replica
leaks no disk space, and the next one has the last good version even if the store is down or its release bad.
"""

import itertools
from pathlib import Path

from filelock import FileLock, Timeout

from serving.machine import state_folder


class Slot:
    def __init__(self, key: str, port: int) -> None:
        for number in itertools.count():
            self.folder = state_folder(port).parent / "ray" / key / str(number)
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = FileLock(self.folder / "lock", timeout=0, thread_local=False)
            try:
                self._lock.acquire()  # until this process ends
                break
            except Timeout:
                continue
        self.models = self.folder / "model"
        self.state_home = self.folder / "state"
        _rename_state(self.state_home / "hotserve", port)


def _rename_state(servers: Path, port: int) -> None:
    """A server finds its state by its port, and each replica has a new one."""
    if earlier := next(servers.glob("[0-9]*"), None):
        earlier.rename(servers / str(port))
