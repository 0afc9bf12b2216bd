"""From an HTTP body to a handler's inputs."""

import logging
from urllib.parse import unquote_to_bytes

from python_multipart.multipart import MultipartParser, parse_options_header

from serving.core.dialect import Bytes
from serving.core.errors import InvalidRequest
from serving.dialects.torchserve.messages import Input

_MAX_FIELDS = 4096

# It warns of each malformed body, which is the client's fault and is told to the client.
logging.getLogger("python_multipart").setLevel(logging.ERROR)


def is_form(media_type: bytes) -> bool:
    return media_type.lower() in (b"multipart/form-data", b"application/x-www-form-urlencoded")


def form_effort(content_type: bytes, body: Bytes) -> int:
    """In bytes of JSON. Percent signs are undone one by one, in Python."""
    return len(body) * (1 if content_type.lower().startswith(b"multipart") else 32)


def read_form(content_type: bytes, body: Bytes) -> list[Input]:
    if content_type.lower().startswith(b"multipart"):
        return _read_multipart(content_type, bytes(body))
    return read_query(bytes(body))


def read_query(query: bytes) -> list[Input]:
    """As in TorchServe, a field without "=" is dropped. Values stay bytes, whatever their encoding."""
    if query.count(b"&") > _MAX_FIELDS:
        raise InvalidRequest(f"The form has more than {_MAX_FIELDS} fields; is its Content-Type right?")
    pairs = (field.partition(b"=") for field in query.replace(b"+", b" ").split(b"&"))
    return [
        (unquote_to_bytes(name).decode(errors="replace"), "", unquote_to_bytes(value))
        for name, equals, value in pairs
        if equals
    ]


class _Parts:
    def __init__(self) -> None:
        self.inputs: list[Input] = []
        self.is_whole = False
        self.begin()

    def begin(self) -> None:
        self.headers: dict[bytes, bytes] = {}
        self.name: list[bytes] = []
        self.value: list[bytes] = []
        self.data: list[bytes] = []

    def end_header(self) -> None:
        self.headers[b"".join(self.name).lower()] = b"".join(self.value)
        self.name, self.value = [], []

    def end_part(self) -> None:
        _, options = parse_options_header(self.headers.get(b"content-disposition"))
        if b"name" not in options or len(self.inputs) >= _MAX_FIELDS:
            raise ValueError(f"a part has no name, or there are more than {_MAX_FIELDS}")
        # Only a file's type counts.
        declared = self.headers.get(b"content-type", b"application/octet-stream").partition(b";")[0].strip()
        content_type = declared.decode("latin-1") if b"filename" in options else ""
        self.inputs.append((options[b"name"].decode(errors="replace"), content_type, b"".join(self.data)))

    def end(self) -> None:
        self.is_whole = True


def _read_multipart(content_type: bytes, body: bytes) -> list[Input]:
    parts = _Parts()
    try:
        parser = MultipartParser(
            parse_options_header(content_type)[1].get(b"boundary", b""),
            {
                "on_part_begin": parts.begin,
                "on_header_field": lambda data, start, end: parts.name.append(data[start:end]),
                "on_header_value": lambda data, start, end: parts.value.append(data[start:end]),
                "on_header_end": parts.end_header,
                "on_part_data": lambda data, start, end: parts.data.append(data[start:end]),
                "on_part_end": parts.end_part,
                "on_end": parts.end,
            },
        )
        parser.write(body)
        if not parts.is_whole:
            raise ValueError("it ends before its last boundary")
    except ValueError as error:
        raise InvalidRequest(f"The multipart body is malformed: {error}") from None
    return parts.inputs
