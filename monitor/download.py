"""One file from a remote: resumed where it broke off, and checked at its end."""

import hashlib
import logging
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import chain

from monitor.errors import Interrupted, UpdateError
from monitor.remotes.base import Body, Remote, Stat
from monitor.stream import Chunk

log = logging.getLogger(__name__)

RESUME_ATTEMPTS = 6  # in a row without a byte; the waits between them add up to 15 s
HASH_BACKLOG = 8


@contextmanager
def download(remote: Remote, name: str) -> Iterator[tuple[Stat, Iterator[Chunk]]]:
    """The file's attributes and its content, which raises unless it is as long as they say."""
    transfer = _Transfer(remote, name)
    # Closed and not exited, or the remote would take the reader's errors, such as a full disk, for its own.
    with closing(transfer.connection):
        body = transfer.connection.enter_context(remote.open(name))
        with closing(transfer.chunks(body)) as chunks:
            yield body.stat, chunks


class _Transfer:
    def __init__(self, remote: Remote, name: str) -> None:
        self.connection = ExitStack()
        self._remote, self._name = remote, name
        self._offset = 0

    def chunks(self, body: Body) -> Generator[Chunk, None, None]:
        chunks = body.chunks
        while True:
            try:
                # A remote words its errors as they leave `open`, so reading happens inside it.
                with self.connection:
                    for chunk in chunks:
                        self._offset += len(chunk)
                        yield chunk
                if self._offset < (body.stat.size or 0):
                    raise Interrupted(f"{self._remote.locate(self._name)} was cut short")
                if body.stat.size not in (None, self._offset):  # as when a client prints a notice first
                    where = self._remote.locate(self._name)
                    raise UpdateError(f"{where} has {body.stat.size} bytes, but {self._offset} arrived")
                return
            except Interrupted as error:
                if self._offset and self._offset == body.stat.size:
                    return
                if not body.resumable:
                    raise
                log.warning("%s; resuming at byte %d", error, self._offset)
            chunks = self._resume(body.stat)

    def _resume(self, before: Stat) -> Iterator[Chunk]:
        import tenacity  # here, since most downloads never need it

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Interrupted),
            stop=tenacity.stop_after_attempt(RESUME_ATTEMPTS),
            wait=tenacity.wait_exponential(0.5),
            reraise=True,
        )(self._reopen, before)

    def _reopen(self, before: Stat) -> Iterator[Chunk]:
        """Counts as a success only with a first chunk, so that resuming cannot go on for ever."""
        with ExitStack() as attempt:
            body = attempt.enter_context(self._remote.open(self._name, self._offset))
            require_unchanged(self._remote.locate(self._name), before, body.stat)
            if not (first := next(body.chunks, b"")):
                raise Interrupted(f"{self._remote.locate(self._name)} was cut short")
            self.connection.push(attempt.pop_all())
        return chain([first], body.chunks)


def require_unchanged(where: str, before: Stat, after: Stat) -> None:
    if before.contradicts(after):
        raise UpdateError(f"{where} changed during the download")


def at_most(chunks: Iterable[Chunk], limit: int, complaint: str) -> Iterator[Chunk]:
    for chunk in chunks:
        limit -= len(chunk)
        if limit < 0:
            raise UpdateError(complaint)
        yield chunk


def verified(chunks: Iterable[Chunk], sha256: str, where: str) -> Generator[Chunk, None, None]:
    """Raise at the end unless the digest is right. Another core hashes while this one writes."""
    digest = hashlib.sha256()
    backlog: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1) as hasher:
        for chunk in chunks:
            backlog.append(hasher.submit(digest.update, chunk))
            if len(backlog) > HASH_BACKLOG:
                backlog.popleft().result()
            yield chunk
    if digest.hexdigest() != sha256:
        raise UpdateError(f"{where} has the digest {digest.hexdigest()}, but the donefile says {sha256}")


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[Iterable[Chunk]], Iterable[Chunk]]]:
    """Gives a function that counts chunks on a bar, if somebody is watching."""
    if not sys.stderr.isatty():
        yield lambda chunks: chunks
        return
    from tqdm import tqdm

    def counted(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            bar.update(len(chunk))
            yield chunk

    with tqdm(desc=label, total=total, unit="B", unit_scale=True) as bar:
        yield counted
