"""Defaults that depend on the machine and the shell that a server is started from."""

import contextlib
import functools
import math
import os
from pathlib import Path
from typing import Any

READY_VARIABLE = "HOTSERVE_READY_FD"

_MAX_GATEWAYS = 8
_CORES_TO_POLL = 8


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    with contextlib.suppress(OSError, ValueError):  # no container limit
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def visible_gpus() -> tuple[int, ...]:
    """As CUDA numbers them. This opens no context."""
    import pynvml  # only now, since most commands need no driver

    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return ()
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None or not count:
        return tuple(range(count))
    # CUDA reads the list up to its first entry that names no card.
    entries = [entry.strip() for entry in listed.split(",")]
    valid = [int(e) < count if e.isdecimal() else e.startswith(("GPU-", "MIG-")) for e in entries]
    return tuple(range([*valid, False].index(False)))


def default_gateways(on_gpu: bool) -> int:
    """A GPU outruns one Python process several times over. On a CPU, the model needs the cores more."""
    return max(1, min(_MAX_GATEWAYS, usable_cores() // 2 if on_gpu else usable_cores() // 8))


def default_busy_poll_ms(on_gpu: bool) -> float:
    """Polling pays only where cores are idle and a run is short."""
    return 2.0 if on_gpu and usable_cores() >= _CORES_TO_POLL else 0.0


@functools.cache
def gpu_handle(gpu: int) -> Any:
    """The driver knows nothing of CUDA_VISIBLE_DEVICES, which lists indices or the starts of UUIDs."""
    import pynvml  # few of this module's users need it

    pynvml.nvmlInit()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    entry = str(gpu) if visible is None else visible.split(",")[gpu].strip()
    if entry.isdigit():
        return pynvml.nvmlDeviceGetHandleByIndex(int(entry))
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    matching = [handle for handle in handles if entry and pynvml.nvmlDeviceGetUUID(handle).startswith(entry)]
    return matching[0] if matching else pynvml.nvmlDeviceGetHandleByUUID(entry)


def absolute(path: str) -> Path:
    """Leaves links unresolved, even those that the shell has `cd`ed through: the monitor flips them."""
    here = Path(os.environ.get("PWD", ""))
    if not (here.is_absolute() and here.exists() and here.samefile(".")):
        here = Path.cwd()
    meant = Path(os.path.normpath(here / path))
    # After a link, ".." leads elsewhere than the text suggests, and the system's reading is the one to keep.
    real = os.path.realpath(here / path)
    return meant if os.path.realpath(meant) == real else Path(real)


def server_home() -> str:
    return str(absolute(os.environ.get("SERVING_HOME") or "."))


def state_folder(port: int) -> Path:
    return (
        absolute(os.environ.get("XDG_STATE_HOME") or str(Path.home() / ".local/state"))
        / "hotserve"
        / str(port)
    )


def notify_ready() -> None:
    """Tells the command that left this server running in the background, if one did."""
    if descriptor := os.environ.pop(READY_VARIABLE, None):
        with contextlib.suppress(OSError), os.fdopen(int(descriptor), "wb") as pipe:  # it may have left
            pipe.write(b"ready")
