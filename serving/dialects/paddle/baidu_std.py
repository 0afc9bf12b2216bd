"""GeneralModelService over brpc's baidu_std: a header, an envelope, the message and perhaps an attachment."""

import struct
from collections.abc import Sequence
from functools import partial

from google.protobuf.message import DecodeError

from serving.core.access import Headers
from serving.core.dialect import VERSION_HEADER, Bytes, FramedExchange
from serving.core.errors import InvalidRequest, ServingError, quote
from serving.core.request import Predictor
from serving.dialects.paddle.inference import METHODS, PROTOBUF, SERVICE, STATUSES, Inference
from serving.dialects.paddle.proto.baidu_std_pb2 import Meta, RequestMeta, ResponseMeta

_MAGIC = b"PRPC"
_HEADER = struct.Struct(">4sII")  # then the size of all that follows, and that of the envelope
_PLAIN, _GZIP = 0, 2
_GZIP_FROM_BYTES = 1024
_NO_SERVICE, _NO_METHOD = 1001, 1002


class BaiduStd:
    prefix = _MAGIC
    header_bytes = _HEADER.size
    envelope_bytes = 16 << 10

    def __init__(self, predictor: Predictor, model: str) -> None:
        self._predictor = predictor
        self._model = model

    def body_size(self, header: bytes) -> int | None:
        magic, size, envelope = _HEADER.unpack(header)
        return size if magic == _MAGIC and envelope <= min(size, self.envelope_bytes) else None

    def credentials(self, exchange: FramedExchange) -> Headers:
        meta = _open(exchange)[0] or Meta()
        headers = {name.lower().encode(): text.encode() for name, text in _texts(meta)}
        if meta.authentication_data:
            headers[b"authorization"] = b"Bearer " + meta.authentication_data
        return headers

    def handle(self, exchange: FramedExchange) -> None:
        meta, rest = _open(exchange)
        if meta is None:
            exchange.respond(None)
        elif unknown := _unknown_target(meta.request):
            _fail(exchange, meta, *unknown)
        elif not 0 <= meta.attachment_size <= len(rest):
            self.refuse(exchange, InvalidRequest("attachment_size does not fit the frame"))
        elif meta.compress_type not in (_PLAIN, _GZIP):
            self.refuse(exchange, InvalidRequest("compress_type must be 0 (none) or 2 (gzip)"))
        else:
            inference = _FramedInference(self._predictor, PROTOBUF)
            inference.exchange, inference.meta, exchange.work = exchange, meta, inference
            payload = rest[: len(rest) - meta.attachment_size]  # the service has no use for an attachment
            timeout = meta.request.timeout_ms / 1000 if meta.request.timeout_ms > 0 else None
            if meta.compress_type == _GZIP:
                start = partial(inference.start, model=self._model, timeout=timeout)
                exchange.inflate(payload, start, partial(self.refuse, exchange))
            else:
                inference.start(payload, self._model, timeout)

    def refuse(self, exchange: FramedExchange, error: ServingError) -> None:
        meta, _ = _open(exchange)
        if meta is None:
            exchange.respond(None)
        else:
            _fail(exchange, meta, STATUSES[type(error)].brpc, str(error))


class _FramedInference(Inference):
    __slots__ = ("exchange", "meta")
    exchange: FramedExchange
    meta: Meta

    def _answer(self, version: str, parts: list[Bytes]) -> None:
        reply = Meta(correlation_id=self.meta.correlation_id, user_fields={VERSION_HEADER: version})
        # A client that compresses its requests has said that its link is slow.
        if self.meta.compress_type == _GZIP and sum(map(len, parts)) >= _GZIP_FROM_BYTES:
            reply.compress_type = _GZIP
            self.exchange.deflate(parts, lambda packed: _send(self.exchange, reply, [packed]), self._refuse)
        else:
            _send(self.exchange, reply, parts)

    def _refuse(self, error: ServingError) -> None:
        _fail(self.exchange, self.meta, STATUSES[type(error)].brpc, str(error))


def _open(exchange: FramedExchange) -> tuple[Meta | None, memoryview]:
    """The envelope, if it can be read, and what follows it."""
    size, body = _HEADER.unpack(exchange.header)[2], memoryview(exchange.body)
    try:
        return Meta.FromString(bytes(body[:size])), body[size:]
    except DecodeError:
        return None, body


def _texts(meta: Meta) -> list[tuple[str, str]]:
    """proto2 gives bytes for a string that is not UTF-8, and then cannot look it up."""
    names = [name for name in meta.user_fields if isinstance(name, str)]
    return [(name, text) for name in names if isinstance(text := meta.user_fields[name], str)]


def _unknown_target(request: RequestMeta) -> tuple[int, str] | None:
    if request.service_name not in (SERVICE.full_name, SERVICE.name):
        return _NO_SERVICE, f"there is no service {quote(request.service_name)}; use {SERVICE.full_name}"
    if request.method_name not in METHODS:
        return _NO_METHOD, f"there is no method {quote(request.method_name)}; use inference"
    return None


def _fail(exchange: FramedExchange, meta: Meta, code: int, text: str) -> None:
    response = ResponseMeta(error_code=code, error_text=text)
    _send(exchange, Meta(correlation_id=meta.correlation_id, response=response), [])


def _send(exchange: FramedExchange, meta: Meta, payload: Sequence[Bytes]) -> None:
    envelope = meta.SerializeToString()
    header = _HEADER.pack(_MAGIC, len(envelope) + sum(map(len, payload)), len(envelope))
    exchange.respond([header + envelope, *payload])
