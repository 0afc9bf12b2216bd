"""Tells whether a published donefile was touched to announce a later upload by hand.

A publisher writes the plain copy, its own copy and the donefile, in that order. An upload by hand and a
touch make the order own copy, plain copy, donefile. Only the store's times are compared, so a monitor that
starts later takes the same release as those that saw the touch.
"""

from monitor.errors import NotAFile
from monitor.manifest import Manifest
from monitor.remotes.base import Donefile, Remote

TICK_SECONDS = 1  # of most stores' clocks


def was_replaced(remote: Remote, manifest: Manifest, donefile: Donefile, saw_touch: bool) -> bool:
    # Beside any other donefile, the plain name is an older release, or the very file that the digest guards.
    if not manifest.plain_copy or donefile.seconds is None:
        return False
    try:
        published, plain = (remote.stat(name).seconds for name in (manifest.file, manifest.name))
    except (NotAFile, FileNotFoundError):
        return False
    if published is None or plain is None or plain > donefile.seconds:  # the last: not announced yet
        return False
    if saw_touch:
        return published <= plain
    # Within a tick, this is rather a second publisher at work.
    return published < plain and donefile.seconds > published + TICK_SECONDS
