"""Large messages bypass the protobuf library in part, and must be read just as it would read them."""

import random
import struct

import numpy as np
import pytest

from serving.core.errors import ServingError
from serving.core.protobuf_wire import field_prefix
from serving.core.request import Response
from serving.core.tensor import NamedTensor, Tensor
from serving.dialects.paddle import protobuf_codec
from serving.dialects.paddle.proto import general_model_service_pb2 as pb
from tests.protocol.helpers import floats, only_output, post
from tests.support.clients import TYPES, request_fields

NUMERIC = [dtype for dtype, _ in TYPES.values() if dtype is not object]


def tensor_field(content: bytes) -> bytes:
    return field_prefix(0x0A, len(content)) + content


def packed(values) -> bytes:
    return pb.Tensor(float_data=values).SerializeToString()


def unpacked(values) -> bytes:
    return b"".join(b"\x15" + struct.pack("<f", value) for value in values)


@pytest.mark.parametrize("count", [6, 9000])
@pytest.mark.parametrize("spellings", [(packed, packed), (unpacked, unpacked), (packed, unpacked)])
def test_a_repeated_field_may_be_split_or_unpacked(echo, count, spellings):
    values, (first, second) = floats(count), spellings
    description = pb.Tensor(name="x", elem_type=1, shape=[count]).SerializeToString()
    fetch = pb.Request(fetch_var_names=["same"]).SerializeToString()
    reply = post(echo, fetch + tensor_field(first(values[:-2]) + description + second(values[-2:])))
    assert np.array_equal(only_output(reply.body), values)


@pytest.mark.parametrize(
    "body", [b"\x0a\x05ab", b"\xff" * 20_000, b'{"tensor": []}', b"\x0a\x03\x6a\x01\xff"]
)
def test_what_is_not_a_request_is_refused(echo, body):
    reply = post(echo, body)
    assert reply.status == 400
    assert reply.body.startswith(b"the body is not a protobuf Request")


def random_request(rng: random.Random) -> bytes:
    """Tensors whose fields come in any order, some of them twice, among fields that we do not know."""
    message = pb.Request(fetch_var_names=["a"], log_id=rng.getrandbits(64)).SerializeToString()
    for number in range(rng.randrange(4)):
        array = np.arange(rng.randrange(6)).astype(rng.choice(NUMERIC))
        (fields,) = request_fields({f"input{number}": array})["tensor"]
        pieces = [pb.Tensor(**{key: value}).SerializeToString() for key, value in fields.items()]
        extras = [
            *pieces,
            b"\x7a\x00",
            b"\x12\x00",
            b"\x10\x01",
            b"\x82\x01\x01x",
            b"\x7a\x01x",
            unpacked([1]),
        ]
        pieces += rng.sample([*extras, b"\x12\x80\x80\x80\x80\x80\x00"], rng.choice([0, 0, 0, 1, 2]))
        rng.shuffle(pieces)
        message += tensor_field(b"".join(pieces))
    return message


def mutated(message: bytes, rng: random.Random) -> bytes:
    at = rng.randrange(len(message))
    return message[:at] + rng.randbytes(rng.randrange(3)) + message[at + rng.choice([0, 1, 1, 999]) :]


def test_the_bypass_agrees_with_the_library(monkeypatch):
    def outcome(message: bytes, lift_from: int):
        monkeypatch.setattr(protobuf_codec, "_LIFT_FROM_BYTES", lift_from)
        try:
            given = protobuf_codec.decode_request(message, "model")
        except ServingError as error:
            return str(error).partition(":")[0]
        arrays = [
            (each.name, each.alias, each.tensor.lod, each.tensor.array) for each in given.request.inputs
        ]
        inputs = [(*names, array.dtype, array.shape, array.tobytes()) for *names, array in arrays]
        return inputs, list(given.request.outputs), given.log_id, given.profile

    rng = random.Random(1)
    accepted = 0
    for _ in range(1500):
        original = random_request(rng)
        for message in (original, mutated(original, rng), mutated(original, rng)):
            expected = outcome(message, lift_from=2**31)
            assert outcome(message, lift_from=0) == expected, message
            accepted += not isinstance(expected, str)
    assert 1000 < accepted < 3500


def test_large_floats_stay_where_they_arrived():
    body = pb.Request(**request_fields({"x": floats(9000)})).SerializeToString()
    (given,) = protobuf_codec.decode_request(body, "model").request.inputs
    assert np.shares_memory(given.tensor.array, np.frombuffer(body, np.uint8))


@pytest.mark.parametrize(("low", "high"), [(0, 128), (0, 129), (-1, 2)])
def test_long_lists_of_integers_are_written_whole(low, high):
    values = np.resize(np.arange(low, high), 150_000)
    parts = protobuf_codec.encode_response(Response("v", [NamedTensor("y", "y", Tensor(values))]), [])
    assert np.array_equal(only_output(b"".join(parts)), values)
