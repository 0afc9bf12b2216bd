"""What the monitor last saw, left in the model folder for `hotserve status`.

The server imports this module, so it needs nothing but msgspec.
"""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

_FILE = Path(".hotserve", "monitor.json")


class Report(msgspec.Struct, kw_only=True):
    """Times are seconds since the epoch."""

    format: Literal[1] = 1
    pid: int
    location: str  # without secrets
    interval: float
    polled_at: float  # the last attempt
    reached_at: float | None = None  # the last poll that the remote answered
    changed_at: float | None = None  # when a new donefile was last seen
    installed: str | None = None  # the release's id
    installed_at: float | None = None
    state: str
    error: str | None = None


def read_report(folder: Path) -> Report | None:
    """None if no monitor has filled `folder`, or if its report cannot be read."""
    try:
        return msgspec.json.decode((folder / _FILE).read_bytes(), type=Report)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return None


def write_report(folder: Path, report: Report) -> None:
    """Replace the report in one step. It is only news, so a full disk just leaves the last one."""
    draft = (folder / _FILE).with_suffix(".next")
    with suppress(OSError, ValueError):
        draft.write_bytes(msgspec.json.encode(report))
        draft.replace(folder / _FILE)
