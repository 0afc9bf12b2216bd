"""The loop: poll the donefile, and install the release whenever it differs."""

import logging
import random
import time
from dataclasses import dataclass
from typing import NoReturn

from msgspec.structs import replace

from monitor import by_hand, fetch
from monitor.folder import ModelFolder
from monitor.release import Origin
from monitor.remotes.base import Donefile, Remote
from monitor.reporter import Reporter
from monitor.settings import Settings
from monitor.trust import Trust
from monitor.unpack import unpack

log = logging.getLogger(__name__)

LONGEST_POLL_BACKOFF = 60
LONGEST_UPDATE_BACKOFF = 600

_IDLE_TOUCH = (
    "the donefile was touched, but still describes a published release, and nothing was installed; "
    "to announce an upload made by hand, write other text into it"
)


def jittered(seconds: float) -> float:
    """Monitors that were started together must not keep reaching the store together."""
    return seconds * random.uniform(0.8, 1.2)


def backoff(interval: float, failures: int, longest: float) -> float:
    return jittered(max(interval, min(interval * 2.0 ** min(failures, 30), longest)))


@dataclass(frozen=True)
class _Setback:
    origin: Origin
    error: str
    failures: int
    retry_at: float


class Follower:
    """Follows one model. The folder must be claimed."""

    def __init__(self, remote: Remote, trust: Trust, folder: ModelFolder, settings: Settings) -> None:
        self.folder = folder
        self.up_to_date = False
        self._remote, self._trust, self._settings = remote, trust, settings
        self._location = remote.locate(settings.source.model_name)
        self._reporter = Reporter(folder, self._location, settings.interval)
        record = folder.record()
        self._installed = self._seen = record.origin if record else None
        self._signed_ms = record.signed_ms if record else 0
        if trust.requires_signature and not self._signed_ms:
            self._installed = None  # it stays in place, but nobody has verified it
        self._setback: _Setback | None = None
        self._idle_touch: Origin | None = None
        self._poll_failures = 0
        self._will_retry = False

    def run(self) -> NoReturn:
        interval, self._will_retry = self._settings.interval, True
        log.info("following %s into %s every %g s", self._location, self.folder.path, interval)
        time.sleep(self.step() * random.random())  # spreads a fleet over the whole interval at once
        while True:
            time.sleep(self.step())

    def stop(self) -> None:
        """Called from another thread, before the process exits. The folder never changes again."""
        self.folder.changing.acquire()
        self.folder.prune()  # a half-unpacked release can be large
        self._reporter.stop()

    def step(self) -> float:
        """Poll once, update if that is due, and return the seconds until the next step."""
        interval, name = self._settings.interval, self._settings.source.donefile_name
        self.up_to_date = False
        try:
            donefile = self._remote.poll(name)
        except Exception as error:
            self._poll_failures += 1
            delay = backoff(interval, self._poll_failures, LONGEST_POLL_BACKOFF)
            self._reporter.note_poll(answered=False)
            self._reporter.fail("poll", error, delay if self._will_retry else None)
            return delay
        self._poll_failures = 0

        if donefile is None:
            self._reporter.note_poll(answered=True)
            where = self._remote.locate(name)
            self._reporter.tell("waiting for a donefile", f"waiting: there is no donefile {where}")
        else:
            self._consider(donefile)
        return jittered(interval)

    def _consider(self, donefile: Donefile) -> None:
        origin = Origin(self._location, self._settings.unpacked_name, donefile.attributes, donefile.digest)
        self._reporter.note_poll(answered=True, changed=origin != self._seen)
        self._seen = origin
        # Backoff belongs to one release: its successor is tried at once.
        setback = self._setback if self._setback and self._setback.origin == origin else None
        if origin == self._installed:
            self.up_to_date = True
            self._reporter.tell("up to date", "up to date")
        elif origin == self._idle_touch:
            self.up_to_date = True
            self._reporter.write("up to date", _IDLE_TOUCH)
        elif setback and time.monotonic() < setback.retry_at:
            self._reporter.write("update failed", setback.error)
        else:
            try:
                self._update(donefile, origin)
            except Exception as error:  # whatever a release provokes, the next one must get its turn
                failures = setback.failures + 1 if setback else 1
                delay = backoff(self._settings.interval, failures, LONGEST_UPDATE_BACKOFF)
                self._setback = _Setback(origin, str(error), failures, time.monotonic() + delay)
                self._reporter.fail("update", error, delay if self._will_retry else None)
            else:
                self.up_to_date, self._setback = True, None

    def _update(self, donefile: Donefile, origin: Origin) -> None:
        settings, installed = self._settings, self._installed
        manifest = self._trust.admit(donefile.content, self._signed_ms)
        touched = bool(installed and replace(installed, donefile_attributes=donefile.attributes) == origin)
        if (
            manifest
            and self._trust.admits_plain
            and by_hand.was_replaced(self._remote, manifest, donefile, touched)
        ):
            log.info("the donefile was touched after it was published: taking %s as it is", self._location)
            manifest = None
        if manifest is None:
            # A second touch within one tick of the store's clock would never show. Once the tick is over,
            # the download includes whatever it announced. A publisher that changes the content needs no wait.
            if installed is None or installed.donefile_digest == donefile.digest:
                time.sleep(donefile.ambiguous_for)
            source = fetch.plain_release(self._remote, donefile, settings)
        elif touched:
            self._idle_touch = origin
            self._reporter.tell("up to date", _IDLE_TOUCH, _IDLE_TOUCH)
            return
        else:
            source = fetch.described_release(self._remote, manifest, settings)

        signed_ms = manifest.published_ms if manifest and self._trust.requires_signature else self._signed_ms
        self._reporter.tell("downloading", f"downloading {self._location}")
        settings.tmp.mkdir(parents=True, exist_ok=True)
        with self.folder.staging() as release:
            with source as members:
                unpack(members, release.files, settings.unpacked_name, settings.limits, self.folder.changing)
            self.folder.install(release, origin, signed_ms)
        self._installed, self._signed_ms = origin, signed_ms
        self._reporter.note_installed()
        self._reporter.tell("up to date", f"installed release {release.name} in {self.folder.path}")
