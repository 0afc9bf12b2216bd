"""Files of keys and tokens."""

from pathlib import Path

_MAX_BYTES = 4 << 20


def read_secret(path: str | Path) -> bytes:
    """Raises `ValueError`, with a message for the user."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > _MAX_BYTES:
        raise ValueError(f"{path} is over {_MAX_BYTES} bytes, which no file of keys or tokens is")
    return content
