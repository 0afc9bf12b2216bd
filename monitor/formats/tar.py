"""Reads a tar strictly, as it arrives. On its own, tarfile takes a missing or damaged header for the end."""

import tarfile
from collections.abc import Iterator
from typing import Self

from monitor.errors import UpdateError
from monitor.formats.compression import COMPRESSIONS
from monitor.formats.member import Member
from monitor.stream import Chunk, Stream, chunks_of

METADATA_BYTES = 1 << 20  # long names and extended attributes, which tarfile reads into memory
PADDING_BYTES = 64 << 20


class _StrictHeader(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]  # a block of zeros: the true end
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(f"{error} at byte {archive.offset}") from None

    def _proc_member(self, archive: tarfile.TarFile) -> Self:
        """tarfile's hook for subclasses: called for each header, before its data is read."""
        if self.size < 0 or (self.size > METADATA_BYTES and not (self.isreg() or self.islnk())):
            raise UpdateError(f"the archive has a header of impossible size for {self.name!r}")
        return super()._proc_member(archive)  # type: ignore[misc, no-any-return]


def is_plain_tar(head: bytes) -> bool:
    """A tar begins with a file's name, which could look like anything."""
    return head[257:262] == b"ustar"


def tar_members(stream: Stream) -> Iterator[Member]:
    head = stream.peek(tarfile.BLOCKSIZE)
    for compression in () if is_plain_tar(head) else COMPRESSIONS:
        if head.startswith(compression.magic):
            stream = Stream(compression.expand(stream))
    try:
        # Not tarfile's own stream mode, which copies all data several times.
        archive = tarfile.TarFile(fileobj=stream, tarinfo=_StrictHeader)  # type: ignore[arg-type]
    except tarfile.TarError:
        raise UpdateError(f"the release is not a readable tar or zip; it begins with {head[:16]!r}") from None
    try:
        while header := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # or memory grows with each file
            yield _member(header, _content(archive, header, stream))
        _check_end(stream)
    except tarfile.TarError as error:
        raise _damaged(error) from None


def _member(header: tarfile.TarInfo, content: Iterator[Chunk]) -> Member:
    if header.isreg():
        return Member(header.name, "file", header.size, content, mode=header.mode, modified=header.mtime)
    if header.issym() or header.islnk():
        return Member(header.name, "symlink" if header.issym() else "hardlink", link=header.linkname)
    return Member(header.name, "folder" if header.isdir() else "special")


def _content(archive: tarfile.TarFile, header: tarfile.TarInfo, stream: Stream) -> Iterator[Chunk]:
    if header.issparse() and (file := archive.extractfile(header)):
        try:
            yield from chunks_of(file)
        except tarfile.TarError as error:
            raise _damaged(error) from None
    else:
        yield from stream.pieces(header.size)  # if it ends early, the next header is found missing


def _check_end(stream: Stream) -> None:
    """Reading to the end also makes the decompressor verify its checksum."""
    padding = 0
    for chunk in chunks_of(stream):
        padding += len(chunk)
        if chunk.strip(b"\0") or padding > PADDING_BYTES:
            raise tarfile.ReadError("data follows the end marker")
    if padding < tarfile.BLOCKSIZE:  # the marker is two blocks, and tarfile has read the first
        raise tarfile.ReadError("the end marker is incomplete")


def _damaged(error: Exception) -> UpdateError:
    return UpdateError(f"the archive is truncated or damaged: {error}")
