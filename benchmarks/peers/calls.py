"""A request as bytes, with a way to tell whether its reply is right."""

import http.client
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

import grpc
import numpy as np
import orjson
from numpy.typing import NDArray
from tritonclient.grpc import InferResult as GrpcResult
from tritonclient.grpc import service_pb2
from tritonclient.http import InferResult as HttpResult
from tritonclient.utils import np_to_triton_dtype, serialize_byte_tensor, triton_to_np_dtype

from benchmarks.workload import Arrays, error_of
from tests.support.program import PATIENCE

MODEL = "model"
TOLERANCE = 1e-3
_HEADER_LENGTH = "inference-header-content-length"
_GRPC_INFER = "/inference.GRPCInferenceService/ModelInfer"
_GRPC_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]

Encoding = Literal["JSON", "binary", "gRPC"]
Headers = Mapping[str, str]  # names are in lower case


class Unfit(Exception):
    """A reply failed or was wrong, so there is no figure."""


@dataclass(frozen=True)
class Call:
    paths: Sequence[str]  # taken in turn; their replies must be of one size
    body: bytes
    headers: Headers
    is_right: Callable[[bytes, Headers], bool]
    is_grpc: bool = False
    size_varies_by: int = 0  # for replies that hold times

    def on_the_wire(self) -> bytes:
        return b"\0" + len(self.body).to_bytes(4) + self.body if self.is_grpc else self.body

    def verify(self, port: int) -> int:
        """Sends it once to each path, and returns the size of the right reply."""
        for path in self.paths:
            reply, headers = self._grpc(port, path) if self.is_grpc else self._http(port, path)
            if not self.is_right(reply, headers):
                raise Unfit(f"wrong answer from {path}: {reply[:200]!r}")
        return len(reply) + 5 * self.is_grpc

    def _http(self, port: int, path: str) -> tuple[bytes, Headers]:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
            connection.request("POST", path, self.body, dict(self.headers))
            reply = connection.getresponse()
            content = reply.read()
        if reply.status != 200:
            raise Unfit(f"HTTP {reply.status} from {path}: {content[:200]!r}")
        return content, {name.lower(): value for name, value in reply.getheaders()}

    def _grpc(self, port: int, path: str) -> tuple[bytes, Headers]:
        with grpc.insecure_channel(f"127.0.0.1:{port}", _GRPC_OPTIONS) as channel:
            try:
                return channel.unary_unary(path)(self.body, timeout=PATIENCE), {}
            except grpc.RpcError as error:
                raise Unfit(f"{error.code().name} from {path}: {error.details()}") from None


def grpc_call(path: str, body: bytes, is_right: Callable[[bytes, Headers], bool]) -> Call:
    return Call([path], body, {"content-type": "application/grpc", "te": "trailers"}, is_right, is_grpc=True)


def infer_call(encoding: Encoding, inputs: Arrays, answers: Arrays, models: Sequence[str] = (MODEL,)) -> Call:
    """In Triton's protocol. The reply is asked for in the request's own encoding."""
    described = [
        {"name": name, "shape": array.shape, "datatype": np_to_triton_dtype(array.dtype)}
        for name, array in inputs.items()
    ]

    def is_right(reply: bytes, headers: Headers) -> bool:
        outputs = _outputs(encoding, reply, headers)
        return outputs.keys() == answers.keys() and all(_same(outputs[key], answers[key]) for key in answers)

    if encoding == "gRPC":
        request = service_pb2.ModelInferRequest(
            model_name=models[0], inputs=described, raw_input_contents=map(_raw, inputs.values())
        )
        return grpc_call(_GRPC_INFER, request.SerializeToString(), is_right)
    paths = [f"/v2/models/{model}/infer" for model in models]
    if encoding == "JSON":
        for entry, array in zip(described, inputs.values(), strict=True):
            entry["data"] = [text.decode() for text in array.flat] if array.dtype == object else array.ravel()
        body = orjson.dumps({"inputs": described}, option=orjson.OPT_SERIALIZE_NUMPY)
        return Call(paths, body, {"content-type": "application/json"}, is_right)
    contents = [_raw(array) for array in inputs.values()]
    for entry, content in zip(described, contents, strict=True):
        entry["parameters"] = {"binary_data_size": len(content)}
    head = orjson.dumps({"inputs": described, "parameters": {"binary_data_output": True}})
    headers = {"content-type": "application/octet-stream", _HEADER_LENGTH: str(len(head))}
    return Call(paths, b"".join([head, *contents]), headers, is_right)


def _raw(array: NDArray[Any]) -> bytes:
    return serialize_byte_tensor(array).item() if array.dtype == object else array.tobytes()


def _outputs(encoding: Encoding, reply: bytes, headers: Headers) -> Arrays:
    if encoding == "JSON":
        return {own["name"]: _from_json(own) for own in orjson.loads(reply)["outputs"]}
    if encoding == "gRPC":
        message = service_pb2.ModelInferResponse.FromString(reply)
        return {own.name: GrpcResult(message).as_numpy(own.name) for own in message.outputs}
    result = HttpResult.from_response_body(reply, header_length=int(headers[_HEADER_LENGTH]))
    return {own["name"]: result.as_numpy(own["name"]) for own in result.get_response()["outputs"]}


def _from_json(tensor: dict[str, Any]) -> NDArray[Any]:
    values = [text.encode() for text in tensor["data"]] if tensor["datatype"] == "BYTES" else tensor["data"]
    return np.array(values, triton_to_np_dtype(tensor["datatype"])).reshape(tensor["shape"])


def _same(actual: NDArray[Any], expected: NDArray[Any]) -> bool:
    if expected.dtype.kind == "f":
        return error_of({"": actual}, {"": expected}) <= TOLERANCE
    return np.array_equal(actual, expected)
