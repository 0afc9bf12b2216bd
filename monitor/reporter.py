"""Tells the operator what one follower is doing: in the log, and in the report for `hotserve status`."""

import logging
import os
import time
from contextlib import suppress

from monitor.errors import UpdateError
from monitor.folder import ModelFolder
from monitor.logs import redact
from monitor.report import Report, read_report, write_report

log = logging.getLogger(__name__)


class Reporter:
    def __init__(self, folder: ModelFolder, location: str, interval: float) -> None:
        self._folder = folder
        self._report = Report(
            pid=os.getpid(), location=_storable(location), interval=interval, polled_at=time.time(), state=""
        )
        before = read_report(folder.path)
        if before and before.location == self._report.location:
            self._report.reached_at, self._report.changed_at = before.reached_at, before.changed_at
        self._last_news = ""
        self.note_installed()

    def note_poll(self, answered: bool, changed: bool = False) -> None:
        self._report.polled_at = now = time.time()
        if answered:
            self._report.reached_at = now
        if changed:
            self._report.changed_at = now

    def note_installed(self) -> None:
        with suppress(OSError):  # the empty release that stands for an adopted folder has no record
            if release := self._folder.current():
                self._report.installed_at, self._report.installed = release.sealed_at(), release.name

    def tell(self, state: str, news: str, warning: str | None = None) -> None:
        """Repeated news is logged only once."""
        self.write(state, warning)
        level = logging.DEBUG if news == self._last_news else logging.WARNING if warning else logging.INFO
        log.log(level, news)
        self._last_news = news

    def fail(self, what: str, error: Exception, delay: float | None) -> None:
        self.write(f"{what} failed", str(error))
        self._last_news = ""
        unforeseen = not isinstance(error, UpdateError | OSError)
        outlook = "" if delay is None else f" (next try in {delay:.1f} s)"
        log.error("%s failed: %s%s", what, error, outlook, exc_info=error if unforeseen else None)

    def write(self, state: str, error: str | None = None) -> None:
        with self._folder.changing:  # so that nothing follows "stopped"
            self._report.state, self._report.error = state, error and _storable(error)
            write_report(self._folder.path, self._report)

    def stop(self) -> None:
        self.write("stopped", self._report.error)


def _storable(text: str) -> str:
    return redact(text).encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
