"""Forms read as urllib writes them, and a handler's JSON as `json` has it."""

import json
from urllib.parse import parse_qsl, urlencode

from urllib3 import encode_multipart_formdata

from serving.dialects.torchserve.codec import decode_input, encode_output
from serving.dialects.torchserve.forms import read_form
from tests.fuzz.choices import Choices
from tests.fuzz.comparing import REFUSED, assert_same, outcome
from tests.fuzz.json_text import damaged_json

_URLENCODED = b"application/x-www-form-urlencoded"
_WORDS = (
    *(b"\r\n", b"\r\n\r\n", b"--edge", b"--", b";", b'"', b"=", b"\\", b"\xff", b"*", b"*0*"),
    *(b"; name*=utf-8''%ff", b"; name*=x''a", b"; name*0=a; name*=b", b"; boundary*0=a; boundary*=b"),
)


def _check_query(choices: Choices) -> None:
    pairs = choices.several(lambda: (choices.text(), choices.blob()), 3)
    query = urlencode(pairs).encode()
    assert read_form(_URLENCODED, query) == [(name, "", value) for name, value in pairs]
    query = choices.damaged(query, (b"%", b"%f", b"&", b"=", b"+", b"\xff"))
    with_values = "&".join(field for field in query.decode("latin-1").split("&") if "=" in field)
    assert read_form(_URLENCODED, query) == [
        (name.encode("latin-1").decode(errors="replace"), "", value.encode("latin-1"))
        for name, value in parse_qsl(with_values, keep_blank_values=True, encoding="latin-1")
    ]


def _check_multipart(choices: Choices) -> None:
    fields, expected = [], []
    for _ in range(choices.below(4)):
        name = "x" + choices.text().replace('"', "").replace("\\", "")  # writers disagree on these two
        value = choices.blob() + choices.pick((b"", b"\r\n", b"\r\n--", b"\r\n--edg", b"--edge"))
        kind = choices.pick(("", "image/png", "application/json"))
        if b"\r\n--edge" not in b"\r\n" + value:
            fields.append((name, ("f" + choices.text(), value, kind + "; a=b") if kind else value))
            expected.append((name, kind, value))
    body, content_type = encode_multipart_formdata(fields, "edge")
    assert read_form(content_type.encode(), memoryview(body)) == expected
    outcome(read_form, content_type.encode(), choices.damaged(body, _WORDS))
    outcome(read_form, b"multipart/form-data" + choices.damaged(b"; boundary=edge", _WORDS), body)
    if fields:
        assert outcome(read_form, content_type.encode(), body[: choices.below(len(body) - 4)]) is REFUSED


def _check_json(choices: Choices) -> None:
    text = damaged_json(choices, {choices.text(): choices.array("float64").ravel()[:8].tolist(), "b": [{}]})
    expected = outcome(lambda: json.loads(text.decode()), errors=(ValueError, RecursionError))
    decoded = decode_input("application/json", bytearray(text))
    assert_same(text if expected is REFUSED else expected, decoded)
    if isinstance(expected, dict | list):
        assert encode_output(expected) == json.dumps(expected, indent=2).encode()


def check(choices: Choices) -> None:
    choices.pick((_check_multipart, _check_query, _check_json))(choices)
