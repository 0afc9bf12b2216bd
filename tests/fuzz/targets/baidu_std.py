"""Each call gets its own answer however the stream is split, and a damaged stream gets whole frames."""

import asyncio
import gzip
import io
from functools import partial
from types import SimpleNamespace

from serving.core.request import Response
from serving.dialects.paddle.baidu_std import BaiduStd
from serving.dialects.paddle.proto import general_model_service_pb2 as pb
from serving.gateway.framed import FramedConnection
from tests.fuzz.choices import Choices
from tests.fuzz.comparing import assert_same
from tests.fuzz.transport import MAX_BODY_BYTES, converse
from tests.protocol import frames

_NO_SERVICE, _NO_METHOD, _BAD_REQUEST = 1001, 1002, 1003
_WORDS = (b"PRPC", b"\0", b"\xff", b"\x80", frames.header(0, 0), b"\x4a\x06\x0a\x01\xff\x12\x01\xff")


class _Echo:
    """The model."""

    def submit(self, request, sink) -> None:
        sink.reply(Response("1", request.inputs))
        sink.end(None)


class _ReadingCredentials(BaiduStd):
    def handle(self, exchange) -> None:
        assert all(type(text) is bytes for pair in self.credentials(exchange).items() for text in pair)
        super().handle(exchange)


def _call(choices: Choices, number: int) -> tuple[bytes, tuple]:
    content = (choices.blob() + b"x") * choices.pick((1, 1, 1, 1000, 2000))
    tensor = pb.Tensor(name="x", elem_type=7, shape=[len(content)], tensor_content=content)
    payload = pb.Request(tensor=[tensor]).SerializeToString()
    options, code = choices.pick(
        (
            *[({}, 0), ({"compress": frames.GZIP}, 0), ({"timeout_ms": 1000}, 0), ({"method": b"debug"}, 0)],
            *[({"service": b"\xff"}, _NO_SERVICE), ({"method": b""}, _NO_METHOD)],
            *[({"compress": 1}, _BAD_REQUEST), ({"attached": -1}, _BAD_REQUEST)],
        )
    )
    if options.get("compress") == frames.GZIP:
        payload = gzip.compress(payload, 1, mtime=0)
    attachment = choices.blob()
    if choices.one_in(12):
        attachment, code = bytes(MAX_BODY_BYTES), _BAD_REQUEST
    frame = frames.frame(payload + attachment, number, **{"attached": len(attachment), **options})
    return frame, (number, code, [] if code else [content])


async def _answers(pieces: list[bytes]) -> list[tuple]:
    transport = await converse(partial(FramedConnection, _ReadingCredentials(_Echo(), "model")), pieces)
    wire, answers = SimpleNamespace(stream=io.BytesIO(transport.written)), []
    while wire.stream.tell() < len(transport.written):
        reply = frames.read(wire)
        assert reply.code in (0, _NO_SERVICE, _NO_METHOD, _BAD_REQUEST), reply
        outputs = pb.Response.FromString(reply.payload).outputs
        answers.append((reply.call, reply.code, [each.tensor_content for o in outputs for each in o.tensor]))
    return sorted(answers)


async def _check(choices: Choices) -> None:
    calls, expected = map(list, zip(*(_call(choices, n) for n in range(1 + choices.below(4))), strict=True))
    assert_same(expected, await _answers(calls), await _answers(choices.split(b"".join(calls))))
    index = choices.below(len(calls))
    calls[index] = choices.damaged(calls[index], _WORDS)
    answers = await _answers(calls)
    assert_same(answers, await _answers(choices.split(b"".join(calls))))
    assert all(each in answers for each in expected[:index])


def check(choices: Choices) -> None:
    asyncio.run(_check(choices))
