"""Unpacks a release that nobody has vouched for.

Symbolic links are made only after every file is written, so no write can pass through one, and a
check of each name's text is enough to keep it inside.
"""

import os
import shutil
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import takewhile
from pathlib import Path, PurePosixPath

from monitor import disk
from monitor.download import at_most
from monitor.errors import UpdateError
from monitor.formats.member import DEEPEST, LINK_BYTES, Member, is_litter
from monitor.settings import Limits
from monitor.stream import Chunk

Guard = AbstractContextManager[object]


def unpack(
    members: Iterable[Member], destination: Path, folder_name: str, limits: Limits, guard: Guard | None = None
) -> None:
    """Create `destination` from the release's `folder_name` ("" for all of it).

    Works in the parent of `destination`, which the caller deletes after a failure. Names are
    created only while `guard` is held, and the remote is never waited for then.
    """
    guard = guard or nullcontext()
    root = destination.with_name("unpacking")
    root.mkdir()
    try:
        links = _extract(members, root, limits, guard)
    except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
        raise UpdateError(f"the archive has a name both as a file and as a folder: {error}") from None
    with guard:
        for link, text in links.items():
            if os.path.lexists(link):
                raise UpdateError(
                    f"the archive has {_name(link, root)} both as a link and as a file or folder"
                )
            link.symlink_to(text)
        _check_links(root)

        wanted = (root / folder_name).resolve()
        if not wanted.is_dir():
            found = sorted(entry.name for entry in root.iterdir())[:10]
            raise UpdateError(
                f"the archive has no folder {folder_name!r} (--unpacked_filename); it has {found}"
            )
        wanted.rename(destination)
        disk.remove(root)
        _check_links(destination)  # again, since a link may have led to a part that was left out
        _check_followed(destination, limits)


def _extract(members: Iterable[Member], root: Path, limits: Limits, guard: Guard) -> dict[Path, str]:
    """Write the files and folders, and return the symbolic links that remain to be made."""
    links: dict[Path, str] = {}
    too_large = _too_large(limits)
    allowance, count = limits.size, 0
    for member in members:
        name = _inside(member.name)
        path = root / name
        count += 1
        if not is_litter(name):  # one entry can bring a hundred folders that the archive does not list
            count += sum(1 for _ in takewhile(lambda folder: not folder.exists(), path.parents))
        if count > limits.files:
            raise UpdateError(_too_many(limits))
        if not 0 <= member.size <= allowance:
            raise UpdateError(too_large)
        if len(member.link) > LINK_BYTES:  # these wait in memory
            raise UpdateError(f"the archive has a link that leads nowhere: {_name(path, root)}")
        if is_litter(name):
            allowance -= member.size  # skipping it is work too
            continue
        with guard:
            (path if member.kind == "folder" else path.parent).mkdir(parents=True, exist_ok=True)
            if member.kind == "symlink":
                links[path] = member.link
            elif member.kind == "hardlink":
                _hard_link(path, root / _inside(member.link), root)
            elif member.kind == "special":
                raise UpdateError(f"the archive has a device or other special file: {member.name!r}")
        if member.kind == "file":
            allowance -= _write(path, member, at_most(member.content, allowance, too_large), guard)
    return links


def _write(path: Path, member: Member, content: Iterable[Chunk], guard: Guard) -> int:
    # Stop before the disk is full, since the server needs it too.
    if member.size > shutil.disk_usage(path.parent).free:
        raise UpdateError(f"no space left on the disk for {member.name!r} ({member.size} bytes)")
    with guard:
        path.unlink(missing_ok=True)  # a later entry of the same name wins, as with `tar x`
        file = path.open("xb")
    with file:
        size = disk.write_through(
            file, content if member.size else disk.while_there_is_room(content, path.parent)
        )
        # No set-id bits, nobody else may write, and only a program is executable.
        os.fchmod(file.fileno(), member.mode & (0o755 if member.mode & 0o100 else 0o644) | 0o600)
        if member.modified is not None:
            with suppress(OverflowError, ValueError):
                os.utime(file.fileno(), (member.modified, member.modified))
    return size


def _inside(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise UpdateError(f"the archive has a path that escapes its folder: {name!r}")
    if len(path.parts) > DEEPEST:
        raise UpdateError(f"the archive has a path more than {DEEPEST} folders deep")
    return path


def _hard_link(path: Path, original: Path, root: Path) -> None:
    if not original.is_file():
        raise UpdateError(f"the archive has a link that leads nowhere: {_name(path, root)}")
    if path != original:  # GNU tar stores a file that was named twice as a link to itself
        path.unlink(missing_ok=True)
        path.hardlink_to(original)


def _check_links(folder: Path) -> None:
    root = folder.resolve()
    for link in filter(Path.is_symlink, disk.walk(root)):
        try:
            # Strict, or a path too long to resolve would be judged by its text alone.
            end = Path(os.path.realpath(link, strict=True))
        except OSError:
            raise UpdateError(f"the archive has a link that leads nowhere: {_name(link, root)}") from None
        if link.readlink().is_absolute() or not end.is_relative_to(root):
            raise UpdateError(f"the archive has a link that escapes its folder: {_name(link, root)}")
        if link.is_relative_to(end):
            raise UpdateError(f"the archive has a link to a folder above itself: {_name(link, root)}")


def _check_followed(folder: Path, limits: Limits) -> None:
    """A server copies what each link leads to, so the limits hold for that too."""
    count = size = 0
    # Each is a folder, after those through which it was reached.
    unvisited: list[tuple[Path, ...]] = [(folder.resolve(),)]
    while unvisited:
        way = unvisited.pop()
        for path in way[-1].iterdir():
            count += 1
            if not path.is_dir():
                size += path.stat().st_size
            elif (end := path.resolve()) in way:
                raise UpdateError(f"the archive has links that lead in a circle: {_name(path, way[0])}")
            else:
                unvisited.append((*way, end))
        if count > limits.files or size > limits.size:
            complaint = _too_many(limits) if count > limits.files else _too_large(limits)
            raise UpdateError(f"with its links followed, {complaint}")


def _too_large(limits: Limits) -> str:
    return f"the archive unpacks to more than {limits.size} bytes (--max_release_bytes)"


def _too_many(limits: Limits) -> str:
    return f"the archive has more than {limits.files} entries (--max_release_files)"


def _name(path: Path, root: Path) -> str:
    return repr(str(path.relative_to(root)))
