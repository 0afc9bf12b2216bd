"""Reads a release that is a folder on the remote."""

from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import PurePosixPath

from monitor.download import download, progress
from monitor.errors import UpdateError
from monitor.formats.member import DEEPEST, Member, is_litter
from monitor.remotes.base import Entry, Remote
from monitor.settings import Limits
from monitor.stream import Chunk, Stream

Listing = dict[str, Entry]  # by path below the folder


def list_tree(remote: Remote, folder: str, limits: Limits) -> Listing:
    listing: Listing = {}
    unvisited = [PurePosixPath()]
    while unvisited:
        parent = unvisited.pop()
        for entry in remote.children(_below(folder, parent.as_posix()) if parent.parts else folder):
            # Judged here already, since the name goes back to the remote in a request.
            if entry.name in ("", ".", "..") or "/" in entry.name or len(parent.parts) >= DEEPEST:
                raise UpdateError(f"the folder has a path that escapes it or is too deep: {entry.name!r}")
            if is_litter(path := parent / entry.name):
                continue
            listing[path.as_posix()] = entry
            if len(listing) > limits.files:
                raise UpdateError(f"the folder has more than {limits.files} entries (--max_release_files)")
            if entry.kind == "folder":
                unvisited.append(path)
    return dict(sorted(listing.items()))


def tree_members(remote: Remote, folder: str, listing: Listing, limits: Limits) -> Iterator[Member]:
    """Every file must be read in turn, and whole."""
    files = {_below(folder, path): entry for path, entry in listing.items() if entry.kind == "file"}
    changed = UpdateError(f"{remote.locate(folder)} changed during the download")
    with (
        progress(folder, sum(entry.stat.size or 0 for entry in files.values())) as counted,
        closing(_contents(remote, files, changed)) as contents,
    ):
        for path, entry in listing.items():
            content = counted(next(contents)) if entry.kind == "file" else ()
            yield Member(path, entry.kind, entry.stat.size or 0, content, entry.link, entry.mode)
        next(contents, None)
    # Files of two releases would make a model that may well load.
    if list_tree(remote, folder, limits) != listing:
        raise changed


def _contents(remote: Remote, files: Listing, changed: UpdateError) -> Generator[Iterator[Chunk], None, None]:
    if joined := remote.concatenated(list(files)):
        with closing(joined):
            stream = Stream(joined)
            yield from (stream.pieces(entry.stat.size) for entry in files.values())
            if stream.read(1) or stream.tell() != sum(entry.stat.size or 0 for entry in files.values()):
                raise changed
        return
    for name in files:
        with download(remote, name) as (_, chunks):
            yield chunks


def _below(folder: str, path: str) -> str:
    return f"{folder.rstrip('/')}/{path}"
