"""A streaming handler's frame is read whole, or raises `ValueError`."""

import struct

from serving.dialects.torchserve.codec import read_frame
from tests.fuzz.choices import Choices
from tests.fuzz.comparing import REFUSED, outcome

_number = struct.Struct("!i").pack


def _sized(*values: str | bytes) -> bytes:
    encoded = [value.encode() if isinstance(value, str) else value for value in values]
    return b"".join(_number(len(value)) + value for value in encoded)


def write(code: int, message: str, replies: list[tuple]) -> bytes:
    """By hand, since TorchServe's own writer imports torch."""
    frame = _number(code) + _sized(message)
    for request_id, status, headers, body in replies:
        frame += _sized(request_id, "text/plain") + _number(status) + _sized("OK") + _number(len(headers))
        frame += _sized(*(text for pair in headers.items() for text in pair), body)
    return frame + _number(-1)


def read(frame: bytes) -> tuple:
    code, message, replies = read_frame(frame)
    return code, message, list(replies)


def check(choices: Choices) -> None:
    def reply() -> tuple:
        headers = dict(choices.several(lambda: (choices.text(), choices.text()), 2))
        return "id" + choices.text(), choices.below(600), headers, choices.blob()

    given = choices.below(600), choices.text(), choices.several(reply, 3)
    frame = write(*given)
    assert read(frame) == given
    assert outcome(read, frame[: choices.below(len(frame))], errors=(ValueError,)) is REFUSED
    outcome(read, choices.damaged(frame, (b"\x7f", b"\xff", b"\0")), errors=(ValueError,))
