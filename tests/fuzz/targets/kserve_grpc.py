"""gRPC's tensors survive both ways, and a kept form or a lifted input is what the library would give."""

from tritonclient.grpc import InferResult
from tritonclient.grpc import service_pb2 as pb
from tritonclient.utils import serialize_byte_tensor

from serving.core.request import Response
from serving.core.tensor import NamedTensor, Tensor
from serving.dialects.triton.wire import protobuf_codec
from serving.dialects.triton.wire.inference import Output
from serving.dialects.triton.wire.tensors import DTYPES
from tests.fuzz.choices import Choices
from tests.fuzz.comparing import PROTOBUF_PADDING, assert_same, outcome

_FIELDS = {"b": "bool", "i": "int", "u": "uint", "O": "bytes"}
_WIDE_FIELDS = {"INT64": "int64", "UINT64": "uint64", "FP32": "fp32", "FP64": "fp64"}
_KEYS = (
    *("own", "priority", "timeout", "sequence_id", "sequence_end", "triton_x", "classification"),
    *("shared_memory_region", "shared_memory_byte_size", "shared_memory_offset"),
)
_VALUES = (
    *({"int64_param": 1}, {"int64_param": -1}, {"uint64_param": 2**64 - 1}, {"bool_param": True}),
    *({"string_param": "a"}, {"double_param": float("nan")}, {}),
)


def _decode(body: bytes):
    def once(body: bytes):
        return outcome(lambda: protobuf_codec.decode_request(*protobuf_codec.parse_request(body)))

    # The padding makes the description too long to keep.
    assert_same(first := once(body), once(body), once(PROTOBUF_PADDING + body))
    return first


def _raw(array) -> bytes:
    return serialize_byte_tensor(array).item() if array.dtype.hasobject and array.size else array.tobytes()


def _damage_fields(choices: Choices, message) -> None:
    given = choices.pick(message.inputs)
    match choices.below(5):
        case 0:
            given.shape[:] = choices.several(lambda: choices.pick((0, 1, 2, -1, 2**31, 2**62)), 4)
        case 1:
            given.datatype = choices.pick([*DTYPES, ""])
        case 2:
            message.raw_input_contents[-1:] = choices.several(choices.blob, 2)
        case _:
            owner = choices.pick((message, given, message.outputs[0]))
            for key in choices.several(lambda: choices.pick(_KEYS), 3, 1):
                owner.parameters[key].CopyFrom(pb.InferParameter(**choices.pick(_VALUES)))


def check(choices: Choices) -> None:
    message = pb.ModelInferRequest(model_name="m", id=choices.text(), outputs=[{"name": "y"}])
    is_raw, tensors = not choices.one_in(3), []
    for index in range(1 + choices.below(2)):
        datatype = choices.pick([each for each in DTYPES if is_raw or each not in ("FP16", "BF16")])
        array = choices.array(DTYPES[datatype])
        given = message.inputs.add(name=f"{index}{choices.text()}", datatype=datatype, shape=array.shape)
        tensors.append(Output(given.name, datatype, array, True))
        if is_raw:
            message.raw_input_contents.append(_raw(array))
        else:
            field = _WIDE_FIELDS.get(datatype) or _FIELDS[array.dtype.kind]
            getattr(given.contents, f"{field}_contents").extend(array.ravel().tolist())
    asked = _decode(message.SerializeToString()).asked
    assert_same([NamedTensor(each.name, "", Tensor(each.array)) for each in tensors], asked.request.inputs)

    reply = pb.ModelInferResponse.FromString(
        b"".join(protobuf_codec.encode_response(asked, Response("1"), tensors))
    )
    assert reply.id == message.id
    assert reply.raw_output_contents == [_raw(each.array) for each in tensors]
    for each in tensors:
        if each.datatype != "BF16" and each.array.size and each.array.ndim:
            assert_same(each.array, InferResult(reply).as_numpy(each.name))

    if choices.one_in(2):
        _decode(choices.damaged(message.SerializeToString(), (b"\x3a\0", b"\x3a\1a", b"\x38\1", b"\x80")))
    else:
        _damage_fields(choices, message)
        _decode(message.SerializeToString())
