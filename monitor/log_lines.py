"""The log's two formats, for the monitor and for every process of the server.

In both, no text can pass for an entry of its own, wherever it came from.
"""

import json
import logging
import re
from collections.abc import Callable
from datetime import UTC, datetime

FIELDS = "hotserve_fields"  # a record's attribute, for what JSON shows under keys of its own

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_UNINDENTED = re.compile("\n(?!    )")


def fields(**values: object) -> dict[str, object]:
    """For a logging call's `extra`. The message must say the same, since text shows only that."""
    return {FIELDS: values}


def _iso_time(record: logging.LogRecord) -> str:
    moment = datetime.fromtimestamp(record.created, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class TextLines(logging.Formatter):
    """An entry's later lines are indented, and what could steer a terminal is escaped."""

    def __init__(self, speaker: str, clean: Callable[[str], str] = str, iso_time: bool = False) -> None:
        super().__init__(f"%(asctime)s %(levelname)s {speaker} %(message)s")
        self._clean = clean
        self._iso_time = iso_time

    def formatTime(self, record: logging.LogRecord, datefmt: str | None = None) -> str:
        return _iso_time(record) if self._iso_time else super().formatTime(record, datefmt)

    def format(self, record: logging.LogRecord) -> str:
        text = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], self._clean(super().format(record)))
        return text.replace("\n", "\n    ") if _UNINDENTED.search(text) else text


class JsonLines(logging.Formatter):
    """`attributes` are those of the record to show as well, by their keys."""

    def __init__(self, role: str, clean: Callable[[str], str] = str, **attributes: str) -> None:
        super().__init__()
        self._role = role
        self._clean = clean
        self._attributes = attributes

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": _iso_time(record),
            "level": record.levelname,
            "role": self._role,
            "pid": record.process,
            "logger": record.name,
            "message": self._clean(record.getMessage()),
            **{key: getattr(record, name) for key, name in self._attributes.items()},
            **{key: value for key, value in getattr(record, FIELDS, {}).items() if value not in (None, "")},
        }
        if record.exc_info:
            entry["exception"] = self._clean(self.formatException(record.exc_info))
        return json.dumps(entry)
