"""Fields are framed as the protobuf library frames them."""

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from google.protobuf.wrappers_pb2 import BytesValue, DoubleValue, FloatValue, UInt64Value

from serving.core.protobuf_wire import DELIMITED, count_fields, field_prefix, split_fields
from tests.fuzz.choices import Choices
from tests.fuzz.comparing import REFUSED, outcome

_GROUP = 3


def _field(choices: Choices) -> bytes:
    content = b"x" + choices.blob() * choices.pick((1, 1, 10, 1100))
    delimited = BytesValue(value=content).SerializeToString()
    assert field_prefix(delimited[0], len(content)) + content == delimited
    number = UInt64Value(value=1 << choices.below(64)).SerializeToString()
    fixed = choices.pick((FloatValue, DoubleValue))(value=1).SerializeToString()
    field = fixed if choices.one_in(12) else choices.pick((delimited, number))
    return bytes([field[0] + 8 * choices.below(15)]) + field[1:]


def _compare(message: bytes) -> object:
    theirs = outcome(lambda: list(UnknownFieldSet(Empty.FromString(message))), errors=(DecodeError,))
    ours = outcome(lambda: list(split_fields(memoryview(message))), errors=(ValueError, IndexError))
    count = count_fields(memoryview(message), 1 << 20)
    assert count_fields(memoryview(message), 2) == min(count, 3)
    if ours is not REFUSED:
        assert b"".join(whole for _, whole, _ in ours) == message
    if theirs is not REFUSED:
        has_groups = any(field.wire_type == _GROUP for field in theirs)
        assert count >= len(theirs) if has_groups else count == len(theirs)
        if ours is not REFUSED:
            assert [(tag, bytes(content)) for tag, _, content in ours] == [
                (each.field_number << 3 | each.wire_type, each.data if each.wire_type == DELIMITED else b"")
                for each in theirs
            ]
    return ours


def check(choices: Choices) -> None:
    fields = choices.several(lambda: _field(choices), 6)
    is_usual = all(field[0] & 7 in (0, DELIMITED) for field in fields)
    assert (_compare(b"".join(fields)) is not REFUSED) == is_usual
    _compare(choices.damaged(b"".join(fields)))
