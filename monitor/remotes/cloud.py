"""S3, Google Cloud Storage and Azure, through obstore. Logins come from the environment."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from obstore import exceptions
from obstore.store import from_url

from monitor import logs
from monitor.errors import Interrupted, NotAFile, SetupError, UpdateError
from monitor.remotes.base import Body, Entry, Remote, Stat
from monitor.settings import Source
from monitor.stream import CHUNK_BYTES

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

PART_BYTES = 8 << 20
MOST_PARTS = 9000  # S3 takes 10,000
PARTS_AT_ONCE = 4
SLOWEST_BYTES_PER_SECOND = 64 << 10

_SECRET_VARIABLE = re.compile(r"(AWS|GOOGLE|AZURE)_.*(KEY|SECRET|TOKEN)")
_NO_BUCKET = re.compile(r"NoSuchBucket|ContainerNotFound")
_REFUSALS = (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError, ValueError)


class CloudRemote(Remote):
    def __init__(self, source: Source) -> None:
        scheme, _, rest = source.path.partition("://")
        bucket, _, self._folder = rest.partition("/")
        if not re.fullmatch(r"[\w.-]+", bucket):
            raise SetupError(f"write {scheme}://BUCKET/FOLDER, and give the login in the environment")
        self._bucket = f"{scheme.lower()}://{bucket}"
        logs.hide(*(value for name, value in os.environ.items() if _SECRET_VARIABLE.fullmatch(name)))
        self._timeout = source.timeout
        self._store = self._client()

    def _client(self, sending: int = 0) -> "ObjectStore":
        """obstore's read timeout also runs while a request is sent, so it must allow for `sending` bytes."""
        patience = timedelta(seconds=self._timeout)
        try:
            return from_url(
                self._bucket,
                client_options={
                    "allow_http": True,  # only an endpoint that the user spells with http:// is plain
                    "connect_timeout": patience,
                    "read_timeout": patience + timedelta(seconds=sending // SLOWEST_BYTES_PER_SECOND),
                    "timeout": timedelta(days=7),  # by default, a whole download gets 30 s
                },
                # By default an outage stays unreported for three minutes. The monitor has its own backoff.
                retry_config={"max_retries": 2, "retry_timeout": patience},
            )
        except (exceptions.BaseError, ValueError) as error:
            raise SetupError(f"cannot use {self._bucket}: {_summary(error)}") from None

    def locate(self, name: str) -> str:
        return f"{self._bucket}/{self._key(name)}"

    @contextmanager
    def open(self, name: str, offset: int = 0) -> Iterator[Body]:
        with self._translated(name):
            result = self._store.get(self._key(name), options={"range": {"offset": offset}} if offset else {})
            stat = _stat(result.meta)
            # An empty object has the same ETag each time, and its time is in seconds.
            yield Body(stat, map(memoryview, result.stream(CHUNK_BYTES)), ambiguous_for=1)

    def stat(self, name: str) -> Stat:
        with self._translated(name):
            return _stat(self._store.head(self._key(name)))

    def children(self, name: str) -> list[Entry]:
        with self._translated(name):
            listing = self._store.list_with_delimiter(self._key(name))  # follows every page
        # Consoles and some tools mark a folder with an empty object of the same name.
        markers = {self._key(name), *listing["common_prefixes"]}
        return [Entry(posixpath.basename(key), "folder") for key in listing["common_prefixes"]] + [
            Entry(posixpath.basename(meta["path"]), "file", _stat(meta))
            for meta in listing["objects"]
            if meta["size"] or meta["path"] not in markers
        ]

    def write(self, name: str, file: Path) -> None:
        size = file.stat().st_size
        part = max(PART_BYTES, size // MOST_PARTS)
        store = self._client(sending=min(size, part * PARTS_AT_ONCE))
        with self._translated(name):
            store.put(self._key(name), file, chunk_size=part, max_concurrency=PARTS_AT_ONCE)

    def delete(self, name: str) -> None:
        with self._translated(name):
            self._store.delete(self._key(name))

    def _key(self, name: str) -> str:
        return posixpath.join(self._folder, name.strip("/")).strip("/")

    @contextmanager
    def _translated(self, name: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, exceptions.NotFoundError) as error:
            if _NO_BUCKET.search(str(error)):
                raise UpdateError(f"there is no bucket {self._bucket}") from None
            raise NotAFile(f"there is no object {self.locate(name)}") from None
        except (exceptions.BaseError, OSError, ValueError) as error:
            kind = UpdateError if isinstance(error, _REFUSALS) else Interrupted
            raise kind(f"{self.locate(name)}: {_summary(error)}") from None


def _stat(meta: "ObjectMeta") -> Stat:
    modified = meta["last_modified"]
    return Stat(modified.isoformat(), meta["e_tag"], meta["size"], modified.timestamp())


def _summary(error: Exception) -> str:
    """obstore appends a dump of many lines, which alone has the system's own words."""
    message, _, dump = str(error).partition("Debug source:")
    causes = re.findall(r'message: "([^"]+)",\s*}', dump)[-1:] if "Os {" in dump else []
    causes += ["timed out"] if "TimedOut" in dump else []
    return ": ".join([" ".join(message.split())[:500], *causes])
