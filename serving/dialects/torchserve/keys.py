"""The keys of token authorisation, and key_file.json."""

import json
import math
import os
import secrets
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from serving.dialects.torchserve.messages import Key

EXPIRING = ("management", "inference")


def new_key(minutes: float = math.inf) -> Key:
    return Key(secrets.token_hex(16).encode(), time.time() + 60 * min(minutes, 1e9))


def as_document(kind: str, key: Key) -> dict[str, str]:
    expiry = datetime.fromtimestamp(key.expires, UTC).isoformat().replace("+00:00", "Z")
    return {"key": key.secret.decode()} | ({"expiration time": expiry} if kind in EXPIRING else {})


def write_key_file(path: Path, keys: dict[str, Key]) -> None:
    """A temporary file has mode 600 from its first moment, and the rename follows no link."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".key_file")
    try:
        with os.fdopen(descriptor, "w") as file:
            json.dump({kind: as_document(kind, key) for kind, key in keys.items()}, file, indent=2)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
