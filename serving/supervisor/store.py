"""Snapshots of model folders, named by their content. Workers load only from here."""

import contextlib
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from serving.core.errors import ContentFault, EnvironmentFault, LoadError
from serving.core.fleet import Layout
from serving.core.spec import ModelFiles
from serving.vetting.examples import example_members

DIGEST_CHARACTERS = 16
_ATTEMPTS = 3


@dataclass(frozen=True)
class Version:
    digest: str
    folder: Path = field(compare=False)
    files: ModelFiles = field(compare=False)


class VersionStore:
    """Blocking: call it from one thread at a time."""

    def __init__(self, root: Path, layout: Layout) -> None:
        self._root = root
        self.layout = layout

    def snapshot(self, folder: Path) -> Version:
        """A copy, never a link: a publisher may rewrite the original in place."""
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            for _ in range(_ATTEMPTS):
                with tempfile.TemporaryDirectory(
                    ".copying", dir=self._root, ignore_cleanup_errors=True
                ) as staging:
                    if version := self._copy(folder, Path(staging)):
                        return version
        except OSError as error:
            raise EnvironmentFault(f"it could not be copied to {self._root}: {error}") from None
        raise EnvironmentFault("its files keep changing while they are being copied")

    def _copy(self, folder: Path, staging: Path) -> Version | None:
        """None if the files changed meanwhile."""
        try:
            source = self.layout.find_model(folder)
            files = self._describe(source)
            before = _identities(source, files)
            digest = _digest(source, files, copy_to=staging)
            # The copy must describe itself the same way: the first look may have met a flip.
            if before != _identities(source, files) or files != self._describe(staging):
                return None
        except FileNotFoundError:
            return None
        with contextlib.suppress(ContentFault):
            return self.reopen(digest)  # a worker may be loading from it, so a sound copy stays
        shutil.rmtree(self._root / digest, ignore_errors=True)
        return Version(digest, staging.rename(self._root / digest), files)

    def reopen(self, digest: str) -> Version:
        """A stored snapshot. It is hashed again, since nothing was synced to the disk."""
        folder = self._root / digest
        try:
            files = self._describe(folder)
            if _digest(folder, files) == digest:
                return Version(digest, folder, files)
        except (OSError, LoadError) as error:
            raise ContentFault(f"the stored version {digest} cannot be read: {error}") from None
        raise ContentFault(f"the stored version {digest} is damaged")

    def _describe(self, folder: Path) -> ModelFiles:
        files = self.layout.describe(folder)
        return replace(files, members=tuple(sorted({*files.members, *example_members(folder)})))

    def keep_only(self, digests: Collection[str]) -> None:
        with contextlib.suppress(OSError):  # the next call will see to it
            for entry in self._root.iterdir():
                if entry.name not in digests:
                    shutil.rmtree(entry, ignore_errors=True)


def _identities(folder: Path, files: ModelFiles) -> list[tuple[int, ...]]:
    stats = [(folder / member).stat() for member in files.members]
    return [(each.st_dev, each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in stats]


def _digest(folder: Path, files: ModelFiles, copy_to: Path | None = None) -> str:
    total = hashlib.sha256()
    for member in sorted(files.members):
        path = folder / member
        if member.endswith("/"):
            if copy_to is not None:
                (copy_to / member).mkdir(parents=True, exist_ok=True)
            total.update(os.fsencode(member) + b"\0")
            continue
        if copy_to is not None:
            (copy_to / member).parent.mkdir(parents=True, exist_ok=True)
            mode = path.stat().st_mode
            path = shutil.copyfile(path, copy_to / member)
            if mode & stat.S_IXUSR:  # hosted code may bring its own programs
                path.chmod(0o755)
        with path.open("rb") as content:
            total.update(os.fsencode(member) + b"\0" + hashlib.file_digest(content, "sha256").digest())
    return total.hexdigest()[:DIGEST_CHARACTERS]
