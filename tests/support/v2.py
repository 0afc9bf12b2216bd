"""The v2 protocol without a client library, so that a test sees and sends exactly what it means to."""

import gzip
import http.client
import json
import struct
import zlib
from typing import NamedTuple

import grpc
import numpy as np
from tritonclient.grpc import service_pb2 as pb
from tritonclient.grpc import service_pb2_grpc

from tests.support.program import PATIENCE

HEADER_SIZE = "Inference-Header-Content-Length"


class Call(NamedTuple):
    path: str
    body: object = None  # bytes go as they are, and anything else as JSON
    headers: dict | None = None
    method: str | None = None


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes  # decompressed

    @property
    def json(self):
        return json.loads(self.body[: int(self.headers.get(HEADER_SIZE.lower(), len(self.body)))])

    @property
    def tail(self) -> bytes:
        return self.body[int(self.headers.get(HEADER_SIZE.lower(), len(self.body))) :]

    @property
    def events(self) -> list[dict]:
        return [json.loads(event.removeprefix(b"data: ")) for event in self.body.split(b"\n\n")[:-1]]

    def data(self, name: str) -> list:
        assert self.status == 200, self.body
        return next(output["data"] for output in self.json["outputs"] if output["name"] == name)


def send(port: int, call: Call) -> Reply:
    body = call.body if call.body is None or isinstance(call.body, bytes) else json.dumps(call.body).encode()
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    try:
        connection.request(
            call.method or ("GET" if body is None else "POST"), call.path, body, call.headers or {}
        )
        response = connection.getresponse()
        headers, body = {name.lower(): value for name, value in response.getheaders()}, response.read()
    finally:
        connection.close()
    undo = {"gzip": gzip.decompress, "deflate": zlib.decompress}.get(headers.get("content-encoding"), bytes)
    return Reply(response.status, headers, undo(body))


def given(name: str, datatype: str, data, shape=None, **more) -> dict:
    shape = list(np.shape(data)) if shape is None else shape
    return {"name": name, "datatype": datatype, "shape": shape, "data": data, **more}


def wanted(name: str, **parameters) -> dict:
    return {"name": name, "parameters": parameters}


def infer(model: str, *inputs: dict, headers=None, **fields) -> Call:
    return Call(f"/v2/models/{model}/infer", {"inputs": inputs, **fields}, headers)


def infer_binary(model: str, name: str, datatype: str, shape, raw: bytes, size=None, **fields) -> Call:
    parameters = {"binary_data_size": len(raw) if size is None else size}
    tensor = {"name": name, "datatype": datatype, "shape": shape, "parameters": parameters}
    header = json.dumps({"inputs": [tensor], **fields}).encode()
    return Call(f"/v2/models/{model}/infer", header + raw, {HEADER_SIZE: str(len(header))})


def strings(*texts: bytes) -> bytes:
    return b"".join(struct.pack("<I", len(text)) + text for text in texts)


def parameters(**values) -> dict:
    fields = {bool: "bool_param", int: "int64_param", float: "double_param", str: "string_param"}
    return {key: {fields[type(value)]: value} for key, value in values.items()}


def message(model: str, arrays: dict[str, np.ndarray], **fields) -> pb.ModelInferRequest:
    request = pb.ModelInferRequest(model_name=model, **fields)
    for name, array in arrays.items():
        datatype = array.dtype.name.upper().replace("FLOAT", "FP").replace("OBJECT", "BYTES")
        request.inputs.add(name=name, datatype=datatype, shape=array.shape)
        request.raw_input_contents.append(strings(*array.flat) if datatype == "BYTES" else array.tobytes())
    return request


def channel(port: int) -> grpc.Channel:
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    return grpc.insecure_channel(f"127.0.0.1:{port}", options)


def stub(opened: grpc.Channel) -> service_pb2_grpc.GRPCInferenceServiceStub:
    return service_pb2_grpc.GRPCInferenceServiceStub(opened)
