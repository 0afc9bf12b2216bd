"""The donefile that `hotserve publish` writes: which file is the release, and what it must contain."""

import json
import re
import secrets
import time
from typing import Annotated, Literal

import msgspec

from monitor.errors import UpdateError

_MARK = "hotserve_release"
_COPY_SUFFIX = r"\.\d{8}-\d{6}-[0-9a-f]{8}"


class Manifest(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    format: Literal[1] = msgspec.field(name=_MARK)
    name: str  # what monitors follow: their --remote_model_name
    sha256: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]
    size: Annotated[int, msgspec.Meta(ge=0)]
    file: str = ""  # a copy that no later publisher overwrites; without one, `name` is read
    plain_copy: bool = False  # `name` was given the same bytes, just before `file`
    model_id: str = ""
    published_ms: Annotated[int, msgspec.Meta(ge=0, lt=2**53)] = 0
    earlier: tuple[str, ...] = ()  # copies that are still on the remote, newest first
    signature: bytes = b""

    def statement(self) -> bytes:
        """What is signed: every field that a monitor with a key acts on, however the donefile is laid out."""
        fields = self.format, self.name, self.sha256, self.size, self.file, self.model_id, self.published_ms
        return json.dumps([_MARK, *fields], separators=(",", ":")).encode()

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


def read_manifest(content: bytes) -> Manifest | None:
    """None for any other donefile. A damaged manifest is an error, or damage would switch the check off."""
    text = content.decode(json.detect_encoding(content), errors="replace")
    if not re.search(rf"""["']{_MARK}["']\s*:""", text):
        return None
    try:
        manifest = msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UpdateError(f"the donefile is damaged, or from a newer hotserve: {error}") from None
    if manifest.file and not is_copy(manifest.file, manifest.name):
        raise UpdateError(f"the donefile names {manifest.file!r}, which is no copy of {manifest.name!r}")
    return manifest


def new_copy(name: str) -> str:
    return f"{name}.{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(4)}"


def is_copy(file: str, name: str) -> bool:
    """No donefile can make a monitor read, or a publisher delete, any other file."""
    return bool(re.fullmatch(re.escape(name) + _COPY_SUFFIX, file))
