"""A store: finds an archive in it, or downloads one into it. It blocks, and raises `ServingError`."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urljoin, urlsplit

from monitor import disk
from monitor.download import at_most
from monitor.errors import UpdateError
from monitor.settings import Limits
from monitor.stream import CHUNK_BYTES, chunks_of
from serving.core.errors import NotFound
from serving.dialects.torchserve.errors import failure, refusal
from serving.dialects.torchserve.layout import MANIFEST
from serving.dialects.torchserve.properties import Properties
from serving.dialects.torchserve.settings import allowed_patterns

Identity = tuple[int, ...]

_STAMP_NAME = "fluid_time_file"
_SUFFIXES = (".mar", ".model", ".tar.gz")
_MAX_REDIRECTS = 10
_SILENT_SECONDS = 60


class Store:
    def __init__(self, folder: str, properties: Properties, not_found: str) -> None:
        self.folder = Path(folder)
        self._not_found = not_found
        self._allowed = allowed_patterns(properties)

    def archives(self) -> list[str]:
        entries = [e for e in self.folder.iterdir() if re.fullmatch("[^.][^\ud800-\udfff]*", e.name)]
        return sorted(e.name for e in entries if e.name.endswith(_SUFFIXES) or (e / MANIFEST).is_file())

    def identity(self, path: Path) -> Identity:
        """Empty if it is missing. A folder changes with its manifest, or with the store's stamp."""
        try:
            signs = [path / MANIFEST, self.folder / _STAMP_NAME] if path.is_dir() else []
            stats = [each.stat() for each in (path, *filter(Path.exists, signs))]
        except (OSError, ValueError):
            return ()
        return tuple(
            n for each in stats for n in (each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns)
        )

    def obtain(self, url: str, at_start: bool) -> tuple[Path, bool]:
        """The archive, and whether it was downloaded now. At the start, a path may be anywhere."""
        if not at_start and ".." in unquote(url):
            raise NotFound(f"Relative path is not allowed in url: {url}")
        try:
            is_url, parts = "://" in url, urlsplit(url)
            path = self.folder / (unquote(parts.path) if is_url else url)
            if is_url and not (parts.scheme == "file" and path.is_relative_to(self.folder)):
                self._check_allowed(url)
                path = self.folder / PurePosixPath(unquote(parts.path)).name
                if not (at_start and path.is_file()):
                    self._download(url, path)
                    return path, True
            elif at_start and not path.exists():
                path = Path(url).absolute()
            is_reachable = at_start or self.folder in path.parents
            if is_reachable and (path.is_file() or path.is_dir()):
                return path, False
        except (ValueError, OSError):
            pass  # no file has such a name
        raise NotFound(f"{self._not_found}: {url}")

    def _check_allowed(self, url: str) -> None:
        if ".." in unquote(url) or not any(pattern.fullmatch(url) for pattern in self._allowed):
            advice = "" if self._allowed else ". Until allowed_urls is set, only the model store is allowed."
            raise NotFound(f"Given URL {url} does not match any allowed URL(s){advice}")

    def _download(self, url: str, path: Path) -> None:
        taken = failure(f"Model file already exists {path.name}")
        if os.path.lexists(path):
            raise taken
        try:
            with self._open(url) as chunks, tempfile.NamedTemporaryFile(dir=self.folder, prefix=".") as file:
                bounded = at_most(chunks, Limits().size, "it is too large")
                file.writelines(disk.while_there_is_room(bounded, self.folder))
                file.flush()
                os.fchmod(file.fileno(), 0o644)
                path.hardlink_to(file.name)  # unlike a rename, it replaces nothing
        except FileExistsError:
            raise taken from None
        except (OSError, UpdateError) as error:
            raise refusal(
                400, "DownloadArchive", f"Failed to download archive from: {url}: {error}"
            ) from None

    @contextmanager
    def _open(self, url: str) -> Iterator[Iterator[bytes]]:
        if urlsplit(url).scheme == "file":
            with Path(unquote(urlsplit(url).path)).open("rb") as file:
                yield chunks_of(file)
            return
        import requests  # here, since most servers never download

        for _ in range(_MAX_REDIRECTS):
            with requests.get(url, stream=True, allow_redirects=False, timeout=_SILENT_SECONDS) as reply:
                if not reply.is_redirect:
                    reply.raise_for_status()
                    yield reply.iter_content(CHUNK_BYTES)
                    return
            self._check_allowed(url := urljoin(url, reply.headers["location"]))
        raise UpdateError("it redirects too often")
