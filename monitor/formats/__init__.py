"""The forms that a release can take. Each is read into the same members, which `unpack` judges."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from monitor.formats.member import Member
from monitor.formats.tar import is_plain_tar, tar_members
from monitor.formats.zip import zip_members
from monitor.settings import Limits
from monitor.stream import Stream

# Models that are one file. Most are zips, which must stay as they are.
MODEL_SUFFIXES = (".mar", ".onnx", ".pt", ".pt2", ".pth", ".ts")


def members_of(stream: Stream, name: str, tmp: Path, limits: Limits) -> Iterator[Member]:
    """Reads `stream` to its very end, which is where a download is checked."""
    file_name = PurePosixPath(name.partition("?")[0]).name
    head = stream.peek(512)
    if file_name.lower().endswith(MODEL_SUFFIXES):
        yield Member(file_name, "file", content=stream.pieces())
    elif head.startswith(b"PK") and not is_plain_tar(head):
        yield from zip_members(stream, tmp, limits)
    else:
        yield from tar_members(stream)
    for _ in stream.pieces():
        pass
