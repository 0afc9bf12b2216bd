"""Between bytes and what a handler takes and gives."""

import io
import json
import re
import sys
from collections.abc import Iterator, Mapping

import msgspec

from serving.core.request import Parameters
from serving.dialects.torchserve.messages import STATUS

_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+\n[^\x00-\x08\n-\x1f\x7f]*", re.ASCII)
_FRAMING = ("content-length", "transfer-encoding", "connection")  # the gateway's business
# TorchServe writes the lengths of these two in characters.
_MALFORMED = "a streamed reply is malformed; are its status phrase and content type ASCII?"


def decode_input(content_type: str, value: bytearray) -> object:
    """What cannot be decoded reaches the handler as it is."""
    try:
        if content_type == "application/json":
            return _read_json(value)
        return value.decode() if content_type.startswith("text") else value
    except (ValueError, RecursionError):
        return value


def _read_json(text: bytearray) -> object:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # json also reads NaN, lone surrogates and floats that overflow
        return json.loads(text.decode())


def encode_output(value: object) -> bytes:
    """Raises `TypeError`, `ValueError` or `RecursionError`."""
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, str):
        return value.encode()
    torch = sys.modules.get("torch")  # a handler that has not imported it has no tensors
    if torch is not None and isinstance(value, torch.Tensor):
        torch.save(value, saved := io.BytesIO())
        return saved.getvalue()
    try:
        return msgspec.json.format(json.dumps(value).encode(), indent=2)  # json's own indenting is slow
    except msgspec.DecodeError:  # NaN, which is not JSON
        return json.dumps(value, indent=2).encode()


def reply_parameters(status: int | None, headers: Mapping[str, object]) -> Parameters | None:
    """Raises `ValueError` for what HTTP cannot carry, such as a client's line break in a header."""
    if not headers and status in (200, None):
        return None
    if not 200 <= (status := int(status or 200)) < 1000:
        raise ValueError(f"{status} is no status")
    parameters: Parameters = {STATUS: status}
    for name, value in headers.items():
        if not _HEADER.fullmatch(line := f"{name}\n{value}"):
            raise ValueError(f"{line[:200]!r} is no header")
        line.encode()  # refuses a lone surrogate
        if name.lower() not in _FRAMING:
            parameters[name] = str(value)
    return parameters


def read_frame(frame: bytes) -> tuple[int, str, Iterator[tuple[str, int, dict[str, str], bytes]]]:
    """What TorchServe's streaming function writes to `context.cl_socket`: a code, a message, and for each
    request its id, status, headers and body. Raises `ValueError`."""
    stream = io.BytesIO(frame)

    def read(size: int) -> bytes:
        if len(data := stream.read(size)) != size:
            raise ValueError(_MALFORMED)
        return data

    def number() -> int:
        return int.from_bytes(read(4), signed=True)

    def text() -> str:
        return read(number()).decode(errors="replace")

    def replies() -> Iterator[tuple[str, int, dict[str, str], bytes]]:
        while (size := number()) > 0:
            request_id, _content_type, status, _phrase = read(size).decode(), text(), number(), text()
            if (count := number()) < 0:
                raise ValueError(_MALFORMED)
            headers = {text(): text() for _ in range(count)}
            yield request_id, status, headers, read(number())

    return number(), text(), replies()
