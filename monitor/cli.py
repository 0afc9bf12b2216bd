"""Starts the monitor and stops it."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue

from monitor import flags, logs
from monitor.errors import SetupError
from monitor.folder import ModelFolder
from monitor.follow import Follower
from monitor.remotes import open_remote
from monitor.remotes.base import Remote
from monitor.remotes.local import LocalRemote
from monitor.settings import Settings
from monitor.trust import Trust

log = logging.getLogger(__name__)

OLDER_RELEASE_STAYS = 3
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def main(argv: Sequence[str] | None = None, program: str = "python -m serving.monitor") -> int:
    """Returns only if it cannot start. Otherwise it ends the process."""
    command = flags.parse(argv, program)
    logs.configure(command.debug, as_json=command.log_format == "json", by_model=len(command.models) > 1)
    with ExitStack() as claims:
        try:
            followers = _prepare(command.models, claims)
        except (SetupError, OSError) as error:
            log.error("cannot start: %s", error)
            return 1
        status = 1
        try:
            status = _follow(followers, command.once)
            for follower in followers:
                follower.stop()
        finally:
            os._exit(status)  # every step survives a kill, so a thread in a download need not unwind


def _prepare(models: Sequence[Settings], claims: ExitStack) -> list[Follower]:
    """Everything is checked before any folder is touched."""
    parts = [
        (
            open_remote(model.source),
            Trust(model),
            ModelFolder(model.target, model.stamp_name, model.tmp),
            model,
        )
        for model in models
    ]
    paths = [folder.path for _, _, folder, _ in parts]
    for remote, _, folder, model in parts:
        if sum(folder.path.is_relative_to(path) for path in paths) > 1:
            raise SetupError(f"two models would fill {folder.path}: give each its own local_model_name")
        _require_apart(remote, folder.path, model)
    for _, _, folder, _ in parts:
        claims.enter_context(folder.claimed())
    return [Follower(*part) for part in parts]


def _require_apart(remote: Remote, folder: Path, model: Settings) -> None:
    """A monitor that fills its own remote would announce each install to itself."""
    if isinstance(remote, LocalRemote):
        store, release = (Path(remote.locate(name)).resolve() for name in ("", model.source.model_name))
        if folder == store or folder.is_relative_to(release):
            raise SetupError(f"the model folder {folder} is the remote itself: choose another --local_path")


def _follow(followers: Sequence[Follower], once: bool) -> int:
    """A thread for each model, so that no remote delays another model, or the answer to a signal."""
    events: SimpleQueue[str] = SimpleQueue()  # its `put` is safe in a signal handler

    def work(task: Callable[[], object]) -> None:
        try:
            task()
        finally:
            events.put("ended")

    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: events.put("signal"))
    # Threads inherit the mask. A signal that landed on one of them would not wake this one.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    for follower in followers:
        task = follower.step if once else follower.run
        threading.Thread(target=work, args=[task], name=follower.folder.path.name, daemon=True).start()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    if not once:
        return 0 if events.get() == "signal" else 1
    if any(events.get() == "signal" for _ in followers):
        return 1
    if all(follower.up_to_date for follower in followers):
        return 0
    return OLDER_RELEASE_STAYS if all(follower.folder.record() for follower in followers) else 1
