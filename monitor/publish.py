"""Puts a release on a remote, so that the donefile names a whole release at every moment.

Each release gets a file of its own, and only the donefile, written last, makes it count. So a monitor
in the middle of a download, a second publisher and a killed one need no lock.
"""

import hashlib
import logging
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from monitor import keys, pack
from monitor.errors import NotAFile, SetupError, UpdateError
from monitor.formats import members_of
from monitor.manifest import Manifest, is_copy, new_copy, read_manifest
from monitor.remotes import open_remote
from monitor.remotes.local import LocalRemote
from monitor.settings import Limits, Source
from monitor.stream import Stream, chunks_of
from monitor.unpack import unpack

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    private_key: Path | None = None
    model_id: str = ""
    unpacked_name: str = ""
    keep: int = 3  # releases on the remote, this one included
    plain_copy: bool = True  # for monitors that do not read the donefile


class Publisher:
    def __init__(self, source: Source, options: Options) -> None:
        self._remote, self._options = open_remote(source), options
        self._name, self._donefile_name = source.model_name, source.donefile_name
        self._key = keys.load_private(options.private_key) if options.private_key else None

    def publish(self, model: Path, check: Callable[[Path], None] | None = None) -> Manifest:
        """`check` gets the release as a monitor would install it, and raises to prevent the upload."""
        self._require_publishable(model)
        self._announced()  # a wrong address or login shows before the long work
        with tempfile.TemporaryDirectory(prefix="hotserve-publish-") as scratch:
            archive = Path(scratch, "release")
            pack.pack(model, archive, self._name, self._options.unpacked_name, self._options.private_key)
            self._try_out(archive, check)
            with archive.open("rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            manifest = Manifest(
                format=1,
                name=self._name,
                sha256=sha256,
                size=archive.stat().st_size,
                file=new_copy(self._name),
                plain_copy=self._options.plain_copy,
                model_id=self._options.model_id,
            )
            self._upload(archive, manifest)
            return self._announce(manifest, Path(scratch, "donefile"))

    def location(self) -> str:
        return self._remote.locate(self._name)

    def _require_publishable(self, model: Path) -> None:
        if "?" in self._name:  # every copy would be the same file, and the donefile would quote the query
            raise SetupError("--remote_model_name cannot hold a '?' here: put the query into the URL")
        if not model.exists():
            raise SetupError(f"there is no folder or file {model}")
        if isinstance(self._remote, LocalRemote) and Path(self.location()).resolve().is_relative_to(
            model.resolve()
        ):
            raise SetupError(f"the remote lies inside {model}, so each release would hold the earlier ones")

    def _try_out(self, archive: Path, check: Callable[[Path], None] | None) -> None:
        """Judge the archive, not its source, which a training job may still be writing."""
        folder, limits = archive.with_name("model"), Limits(size=2**62, files=2**31)
        with archive.open("rb") as file:
            members = members_of(Stream(chunks_of(file)), self._name, archive.parent, limits)
            unpack(members, folder, self._options.unpacked_name, limits)
        if not any(path.is_file() for path in folder.rglob("*")):
            raise UpdateError("the release has no files")
        if check:
            check(folder)

    def _upload(self, archive: Path, manifest: Manifest) -> None:
        try:
            # By this order, monitors tell the plain copy from a later upload by hand.
            for name in [self._name, manifest.file] if manifest.plain_copy else [manifest.file]:
                log.info("uploading %s (%d bytes)", self._remote.locate(name), manifest.size)
                self._remote.write(name, archive)
            if (size := self._remote.stat(manifest.file).size) not in (None, manifest.size):
                raise UpdateError(f"the remote stored {size} of {manifest.size} bytes")
        except BaseException:
            with suppress(UpdateError, OSError):
                self._remote.delete(manifest.file)
            raise

    def _announce(self, manifest: Manifest, draft: Path) -> Manifest:
        # Read again, since another publisher may have finished during the upload.
        before = self._announced()
        copies = (
            [file for file in (before.file, *before.earlier) if is_copy(file, self._name)] if before else []
        )
        kept = self._options.keep - 1
        manifest = replace(manifest, published_ms=self._time_after(before), earlier=tuple(copies[:kept]))
        if self._key:
            manifest = replace(manifest, signature=self._key.sign(manifest.statement()))
        draft.write_bytes(manifest.encode())
        self._remote.write(self._donefile_name, draft)
        for file in copies[kept:]:
            try:
                with suppress(NotAFile):  # another publisher was quicker
                    self._remote.delete(file)
            except (UpdateError, OSError) as error:
                log.warning("cannot delete an old release: %s", error)
        return manifest

    def _time_after(self, before: Manifest | None) -> int:
        """Monitors refuse a signed release that is dated before its predecessor, and clocks differ."""
        now = time.time_ns() // 1_000_000
        if before and self._key and keys.is_signed(before, [self._key.public_key()]):
            return max(now, before.published_ms + 1)
        return now

    def _announced(self) -> Manifest | None:
        if isinstance(self._remote, LocalRemote) and not Path(self._remote.locate("")).exists():
            return None  # the upload makes the folder
        donefile = self._remote.poll(self._donefile_name)
        with suppress(UpdateError):  # a new donefile is the cure for a damaged one
            return read_manifest(donefile.content) if donefile else None
        return None
