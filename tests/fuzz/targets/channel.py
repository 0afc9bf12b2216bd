"""Messages between a router and a worker arrive whole and in order, and keep their memory afterwards."""

import math

from serving.channel import data
from serving.channel.frames import FrameReader, encode_frame
from serving.core.errors import InvalidRequest, TooLarge
from serving.core.request import Request, SequenceStep
from serving.core.tensor import DTYPE_BY_NAME, NamedTensor, Tensor
from tests.fuzz.choices import Choices
from tests.fuzz.comparing import assert_same, outcome
from tests.fuzz.transport import reads

_ERRORS = (ValueError, MemoryError)


def _tensor(choices: Choices) -> NamedTensor:
    array = choices.array(choices.pick(list(DTYPE_BY_NAME.values())))
    array = array.T if choices.one_in(3) else array
    return NamedTensor(choices.text(), choices.text(), Tensor(array, choices.pick(((), ((0, 1), (0, 2))))))


def _message(choices: Choices) -> tuple[data.Message, list[NamedTensor]]:
    number, tensors = choices.below(1 << 63), choices.several(lambda: _tensor(choices), 2)
    payload = choices.pick((None, choices.blob(), None, bytes(65_480 + choices.below(64))))
    parameters = choices.pick((None, {"a": 2**64 - 1, "b": -(2**63), "c": True, "d": 1.0, "e": "图"}))
    sequence = choices.pick((None, SequenceStep(2**64 - 1, True), SequenceStep("1")))
    request = Request("m", tensors, [choices.text()], "", payload, parameters, sequence)
    stored = data.unpack_request(data.pack_request(request))
    assert_same([tensors, payload, parameters], [stored.inputs, stored.payload, stored.parameters])
    error = choices.pick((InvalidRequest, TooLarge))(choices.text(), choices.text())
    copy = data.error_from_wire(data.error_to_wire(error))
    assert (type(copy), copy.args) == (type(error), error.args)
    wires = data.all_to_wire(tensors)
    return choices.pick(
        (
            (data.new_run(number, request, wires, math.inf, False, None), tensors),
            (data.Reply(number, wires, payload, 1, 2, True, parameters), tensors),
            (data.End(number, data.error_to_wire(error)), []),
            (data.Cancel(number), []),
        )
    )


def receive(pieces: list[bytes]) -> list:
    reader = FrameReader(data.ToWorker | data.FromWorker)
    return [message for count in reads(reader.space, pieces) for message in reader.advance(count)]


def check(choices: Choices) -> None:
    batches = choices.several(lambda: choices.several(lambda: _message(choices), 2), 3, 1)
    stream = b"".join(encode_frame([message for message, _ in batch]) for batch in batches)
    sent = [pair for batch in batches for pair in batch]
    for (message, tensors), received in zip(sent, receive(choices.split(stream)), strict=True):
        assert_same(message, received)
        wires = getattr(received, "inputs", None) or getattr(received, "outputs", ())
        assert_same(tensors, data.all_from_wire(wires) if tensors else [])
    stream = choices.damaged(stream)
    assert_same(*(outcome(receive, pieces, errors=_ERRORS) for pieces in ([stream], choices.split(stream))))
