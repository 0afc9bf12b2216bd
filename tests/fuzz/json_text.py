"""JSON of the wrong shape, which random edits of bytes seldom leave well-formed."""

import json
from collections.abc import Iterator

from tests.fuzz.choices import Choices

WORDS = (
    b"NaN",
    b"-Infinity",
    b"null",
    b"1e999",
    b"\\ud800",
    b"\xff",
    b"[" * 1100,
    *map(str.encode, '[]{},"-0 '),
)
_ODD_VALUES = (
    *(None, True, 0, 1, -1, 2, 20, 0.5, 1.0, 2**31, 2**63, 2**64, -(2**63) - 1, 10**400, 10**3000, 1e39),
    *("", "1", "NaN", "\ud800", "BYTES", "BOOL", "FP16", "INT8", float("nan"), {}, {"a": 1}),
    *([], [[]], [[], [1]], [[1], 2], [None], [["a"], "b"], [0, 2**62, 2**62], [10**3000] * 2, [1] * 70),
)


def _places(value: object) -> Iterator[tuple[dict | list, str | int]]:
    """Of a long list, only the start."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield value, key
            yield from _places(value[key])


def damaged_json(choices: Choices, document: object) -> bytes:
    text = json.dumps(document)
    if choices.one_in(3):
        return choices.damaged(text.encode(), WORDS)
    root = [json.loads(text)]
    places = list(_places(root))
    for owner, key in choices.several(lambda: choices.pick(places), 2, 1):
        owner[key] = choices.pick(_ODD_VALUES)
        if isinstance(owner, dict) and choices.one_in(8):
            del owner[key]
    return json.dumps(root[0]).encode()


def saved_json(choices: Choices, document: object) -> bytes:
    """In any of the ways that programs write it."""
    layout = choices.pick(({}, {"separators": (",", ":")}, {"indent": 1}))
    text = json.dumps(document, ensure_ascii=choices.one_in(2), **layout)
    return text.encode(choices.pick(("utf-8", "utf-8", "utf-8", "utf-8-sig", "utf-16")))
