"""Reads a release from the remote, and raises, by the end of the block, unless it is the one announced."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from monitor.download import at_most, download, progress, require_unchanged, verified
from monitor.errors import NotAFile, UpdateError
from monitor.formats import members_of
from monitor.formats.member import Member
from monitor.formats.tree import list_tree, tree_members
from monitor.manifest import Manifest
from monitor.remotes.base import Donefile, Remote
from monitor.settings import Settings
from monitor.stream import Stream


@contextmanager
def described_release(remote: Remote, manifest: Manifest, settings: Settings) -> Iterator[Iterator[Member]]:
    """The digest settles it, whatever happens on the remote meanwhile."""
    name = manifest.file or settings.source.model_name
    where = remote.locate(name)
    wrong_size = f"{where} is not of the {manifest.size} bytes that the donefile says"
    if manifest.size > settings.limits.size:
        raise UpdateError(_too_large(settings))
    with download(remote, name) as (stat, chunks), progress(manifest.name, manifest.size) as counted:
        if stat.size not in (None, manifest.size):
            raise UpdateError(f"{wrong_size}: it has {stat.size}")
        bounded = at_most(counted(chunks), manifest.size, wrong_size)
        with closing(verified(bounded, manifest.sha256, where)) as checked:
            yield members_of(Stream(checked), manifest.name, settings.tmp, settings.limits)


@contextmanager
def plain_release(remote: Remote, donefile: Donefile, settings: Settings) -> Iterator[Iterator[Member]]:
    """With no digest, all that can be known is that nothing changed while it was read."""
    name, limits = settings.source.model_name, settings.limits
    with ExitStack() as opened:
        try:
            stat, chunks = opened.enter_context(download(remote, name))
        except NotAFile as no_file:
            listing = {}
            with suppress(NotAFile):
                listing = list_tree(remote, name, limits)
            if not listing:
                raise no_file
            yield tree_members(remote, name, listing, limits)
        else:
            if (stat.size or 0) > limits.size:
                raise UpdateError(_too_large(settings))
            counted = opened.enter_context(progress(name.partition("?")[0], stat.size))
            stream = Stream(at_most(counted(chunks), limits.size, _too_large(settings)))
            yield members_of(stream, name, settings.tmp, limits)
            # A file overwritten in place arrives half old and half new, which a plain tar does not show.
            require_unchanged(remote.locate(name), stat, remote.stat(name))
    # This catches an overwrite too quick for the store's clock.
    again = remote.poll(settings.source.donefile_name)
    if again is None or again.content != donefile.content:
        raise UpdateError("the donefile changed during the download")


def _too_large(settings: Settings) -> str:
    return f"the release is larger than {settings.limits.size} bytes (--max_release_bytes)"
