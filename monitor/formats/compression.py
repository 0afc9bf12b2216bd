"""The compressions of a tar: known by content when reading, and by name when writing."""

import pkgutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from monitor.errors import UpdateError
from monitor.stream import Stream, chunks_of

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"


@dataclass(frozen=True)
class Compression:
    module: str  # imported when it is needed
    suffixes: tuple[str, ...]
    magic: tuple[bytes, ...]

    def open(self, file: Any, mode: str) -> IO[bytes]:
        opened: IO[bytes] = pkgutil.resolve_name(f"{self.module}:open")(file, mode)
        return opened

    def expand(self, stream: Stream) -> Iterator[bytes]:
        with self.open(stream, "rb") as file:
            try:
                yield from chunks_of(file)
            except UpdateError:
                raise
            except Exception as error:  # each library has errors of its own
                raise UpdateError(f"the archive is truncated or damaged: {error}") from None


COMPRESSIONS = (
    Compression("isal.igzip", (".gz", ".tgz"), (b"\x1f\x8b",)),
    Compression("bz2", (".bz2", ".tbz2"), (b"BZh",)),
    Compression("lzma", (".xz", ".txz"), (b"\xfd7zXZ\0",)),
    # pzstd begins with a frame that readers skip.
    Compression(_ZSTD, (".zst", ".tzst"), (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")),
)
