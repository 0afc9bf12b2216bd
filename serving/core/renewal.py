"""Certificates and tokens that follow their files."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

from serving.core.secret_files import Read, read_secret
from serving.core.tls import Tls
from serving.core.tokens import Tokens

if TYPE_CHECKING:
    from serving.core.certificates import Identity

log = logging.getLogger(__name__)

T = TypeVar("T")
Files = tuple[str, ...]
Contents = tuple[bytes, ...]
LastGood = Mapping[Files, Contents]

_POLL_SECONDS = 0.5


class Renewed(Generic[T]):
    """`load` raises `ValueError`. After the start, that leaves the last good value in use."""

    def __init__(self, files: Files, load: Callable[[Read], T], last_good: LastGood | None) -> None:
        """The supervisor has no `last_good`: it starts from the files, and leaves the log to the gateways."""
        self.files = files
        self._load = load
        self._is_logged = last_good is not None
        self._take(self._read() if last_good is None else last_good[files])
        self._following = asyncio.create_task(self._follow())

    async def _follow(self) -> None:
        """Contents are compared, since a mounted secret changes by a link, and times can stand still."""
        seen: Contents | str = self.contents
        tried = seen
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            before, seen = seen, await asyncio.to_thread(self._look)
            if seen != tried and seen == before:  # at rest, so a new key has joined its certificate
                tried = seen
                fault = seen if isinstance(seen, str) else await asyncio.to_thread(self._try, seen)
                if self._is_logged and fault:
                    log.error("%s; what was read before stays in use", fault)
                elif self._is_logged:
                    log.info("renewed from %s", ", ".join(self.files))

    def _read(self) -> Contents:
        return tuple(map(read_secret, self.files))

    def _take(self, contents: Contents) -> None:
        self.current = self._load(dict(zip(self.files, contents, strict=True)).__getitem__)
        self.contents: Contents = contents

    def _look(self) -> Contents | str:
        try:
            return self._read()
        except ValueError as error:
            return str(error)

    def _try(self, contents: Contents) -> str | None:
        try:
            self._take(contents)
        except (ValueError, OSError) as error:
            return str(error)
        return None


def renewed_tokens(name: str, last_good: LastGood | None) -> Renewed[Tokens]:
    return Renewed((name,), partial(Tokens, name), last_good)


def renewed_identity(tls: Tls, last_good: LastGood | None) -> "Renewed[Identity]":
    from serving.core.certificates import Identity  # a server without TLS is spared its imports

    return Renewed(tuple(tls.files), partial(Identity, tls), last_good)
