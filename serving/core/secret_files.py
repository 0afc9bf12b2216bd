"""Files of keys and tokens."""

import stat
from collections.abc import Callable
from pathlib import Path

Read = Callable[[str], bytes]  # from a file's name

_MAX_BYTES = 4 << 20


def read_secret(path: str) -> bytes:
    """Raises `ValueError`, with a message for the user."""
    try:
        if not stat.S_ISREG(Path(path).stat().st_mode):  # a pipe would be empty the second time
            raise ValueError(f"{path} must be a plain file, since it is read again for renewals")
        with Path(path).open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > _MAX_BYTES:
        raise ValueError(f"{path} is over {_MAX_BYTES} bytes, which no file of keys or tokens is")
    return content
