"""InferenceAPIsService."""

from collections.abc import AsyncIterator

from google.protobuf.empty_pb2 import Empty

from serving.core.dialect import VERSION_HEADER, GrpcServices
from serving.core.errors import InvalidRequest, ServingError
from serving.core.request import Response
from serving.dialects.torchserve.errors import failure
from serving.dialects.torchserve.front import Front
from serving.dialects.torchserve.grpc_calls import Context, Methods
from serving.dialects.torchserve.messages import STATUS, pretty
from serving.dialects.torchserve.proto import inference_pb2 as pb
from serving.dialects.torchserve.replies import Replies


def body_of(response: Response) -> bytes:
    """Raises `ServingError` if the handler set a failing status, which gRPC has no other way to tell."""
    status = int(response.parameters.get(STATUS, 200)) if response.parameters else 200
    if status >= 400:
        raise failure((response.payload or b"")[:4096].decode(errors="replace"), status)
    return response.payload or b""


class _Service:
    def __init__(self, front: Front) -> None:
        self.methods = Methods(front, "inference")
        self._front = front

    async def ping(self, _: Empty, __: Context) -> pb.TorchServeHealthResponse:
        status = "Healthy" if self._front.is_healthy else "Unhealthy"
        return pb.TorchServeHealthResponse(health=pretty({"status": status}))

    async def predict(self, call: pb.PredictionsRequest, context: Context) -> pb.PredictionResponse:
        replies = self._start(call, call.sequence_id)
        response = await replies.last()
        context.set_trailing_metadata(((VERSION_HEADER, response.version),))
        return _message(replies, response)

    async def stream(self, bodies: AsyncIterator[bytes]) -> AsyncIterator[pb.PredictionResponse]:
        async for body in bodies:
            call = self.methods.parse(pb.PredictionsRequest, body)
            async for response in (replies := self._start(call, call.sequence_id)).each():
                yield _message(replies, response)
            return

    async def sequence(self, bodies: AsyncIterator[bytes]) -> AsyncIterator[pb.PredictionResponse]:
        """A request without an id belongs to the call's last sequence."""
        sequence_id = ""
        async for body in bodies:
            try:
                call = self.methods.parse(pb.PredictionsRequest, body)
                replies = self._start(call, call.sequence_id or sequence_id)
                async for response in replies.each():
                    yield _message(replies, response)
                sequence_id = replies.sequence_id
            except ServingError as error:
                status = pb.Status(code=self.methods.status(error)[0].value[0], message=str(error))
                yield pb.PredictionResponse(status=status)

    def _start(self, call: pb.PredictionsRequest, sequence_id: str) -> Replies:
        if not call.model_name:
            raise InvalidRequest("Parameter model_name is required.")
        properties, given = self._front.properties, dict(call.input)
        marks = (properties.ts_header_key_sequence_start, properties.ts_header_key_sequence_end)
        headers = {name.encode(): given[name] for name in marks if name in given}
        if sequence_id:
            if not sequence_id.isprintable():
                raise InvalidRequest("A sequence_id must be printable.")
            headers[properties.ts_header_key_sequence_id.encode()] = sequence_id.encode()
        replies = Replies(self._front)
        replies.start(call.model_name, call.model_version, [(k, "", v) for k, v in given.items()], headers)
        return replies


def _message(replies: Replies, response: Response) -> pb.PredictionResponse:
    return pb.PredictionResponse(prediction=body_of(response), sequence_id=replies.sequence_id or None)


def inference_services(front: Front) -> GrpcServices:
    service = _Service(front)
    methods = service.methods
    return {
        pb.DESCRIPTOR.services_by_name["InferenceAPIsService"].full_name: {
            "Ping": methods.unary(Empty, service.ping),
            "Predictions": methods.unary(pb.PredictionsRequest, service.predict),
            "StreamPredictions": methods.streaming(service.stream),
            "StreamPredictions2": methods.streaming(service.sequence),
        }
    }
