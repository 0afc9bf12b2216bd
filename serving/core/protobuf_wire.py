"""Protobuf's framing, for the fields that bypass the library."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

_VARINT, DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_MAX_LENGTH_BYTES = 5
_MAX_FIELDS = 256  # more means unpacked numbers or many strings, which the library reads faster


def split_fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's tag, all its bytes, and its content."""
    position = 0
    for _ in range(_MAX_FIELDS):
        if position == len(message):
            return
        start, tag = position, message[position]
        value, content = _read_varint(message, position + 1)
        position = content + value if tag & 7 == DELIMITED else content
        if tag > 0x7F or tag & 7 not in (_VARINT, DELIMITED) or position > len(message):
            raise ValueError("not a field that our clients send")
        if tag & 7 == DELIMITED and content - start - 1 > _MAX_LENGTH_BYTES:
            raise ValueError("a padded length")
        yield tag, message[start:position], message[content:position]
    raise ValueError("too many fields")


def count_fields(message: memoryview, most: int) -> int:
    """Stops once there are more than `most`, or where the library would stop too."""
    count = position = 0
    with suppress(ValueError, IndexError):
        while count <= most:
            tag, position = _read_varint(message, position)
            if tag & 7 in (_VARINT, DELIMITED):
                value, position = _read_varint(message, position)
                position += value if tag & 7 == DELIMITED else 0
            position += _FIXED_BYTES.get(tag & 7, 0)
            count += 1
    return count


def _read_varint(message: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = message[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise ValueError("an endless number")


@lru_cache(maxsize=1024)
def field_prefix(tag: int, size: int) -> bytes:
    """What stands before a delimited field's content."""
    prefix = bytearray([tag])
    while size > 0x7F:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    prefix.append(size)
    return bytes(prefix)
