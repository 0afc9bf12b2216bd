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
from monitor.settings import Limits, Settings
from monitor.stream import Stream


@contextmanager
def described_release(remote: Remote, manifest: Manifest, settings: Settings) -> Iterator[Iterator[Member]]:
    """The digest settles it, whatever happens on the remote meanwhile."""
    if manifest.size > settings.limits.size:
        raise UpdateError(_too_large(settings))
    plain = settings.source.model_name
    with ExitStack() as opened:
        # A mirror may carry only the plain copy, and a name with a token in its query opens no other.
        for name in [manifest.file, plain] if manifest.file and "?" not in plain else [plain]:
            with suppress(NotAFile):
                stat, chunks = opened.enter_context(download(remote, name))
                break
        else:
            raise UpdateError(
                f"the donefile announces {remote.locate(manifest.file or plain)}, which is missing"
            )
        where = remote.locate(name)
        wrong_size = f"{where} is not of the {manifest.size} bytes that the donefile says"
        if stat.size not in (None, manifest.size):
            raise UpdateError(f"{wrong_size}: it has {stat.size}")
        counted = opened.enter_context(progress(manifest.name, manifest.size))
        bounded = at_most(counted(chunks), manifest.size, wrong_size)
        checked = opened.enter_context(closing(verified(bounded, manifest.sha256, where)))
        yield members_of(Stream(checked), manifest.name, settings.tmp, settings.limits)


@contextmanager
def plain_release(remote: Remote, donefile: Donefile, settings: Settings) -> Iterator[Iterator[Member]]:
    """With no digest, all that can be known is that nothing changed while it was read."""
    name, limits = settings.source.model_name, settings.limits
    with ExitStack() as opened:
        no_file = None
        try:
            stat, chunks = opened.enter_context(download(remote, name))
        except NotAFile as error:
            no_file = error
        if no_file:
            yield _folder(remote, name, limits, no_file)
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


def _folder(remote: Remote, name: str, limits: Limits, no_file: NotAFile) -> Iterator[Member]:
    with suppress(NotAFile):
        if listing := list_tree(remote, name, limits):
            return tree_members(remote, name, listing, limits)
    raise no_file


def _too_large(settings: Settings) -> str:
    return f"the release is larger than {settings.limits.size} bytes (--max_release_bytes)"
