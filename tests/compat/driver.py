"""Runs in Python 3.8: makes one call through a stock client for each request that it is sent.

Arrays cross as (type, shape, bytes or strings), since numpy 1 cannot unpickle numpy 2's.
"""

import base64
import functools
import os
import pickle
import sys

import numpy as np
from paddle_serving_client import Client, __version__
from paddle_serving_client.httpclient import HttpClient

FIELDS = {0: ("int64", "int64_data"), 1: ("float32", "float_data"), 2: ("int32", "int_data")}
RAW = {5: "float16", 7: "uint8", 8: "int8"}


@functools.lru_cache(maxsize=None)  # noqa: UP033 (Python 3.8)
def connect(mode, port, config):
    client = Client() if mode == "brpc" else HttpClient()
    client.load_client_config(config.split(os.pathsep) if os.pathsep in config else config)  # a chain's
    if mode != "brpc":
        client.set_http_proto(not mode.startswith("json"))
        client.set_use_grpc_client(mode == "grpc")
        client.set_request_compress(mode.endswith("gzip"))
        client.set_response_compress(mode.endswith("gzip"))
    client.connect([f"127.0.0.1:{port}"])
    return client


def unpack(value):
    if not isinstance(value, tuple):
        return value
    dtype, shape, content = value
    return (np.array(content, object) if dtype == "object" else np.frombuffer(content, dtype)).reshape(shape)


def pack(array):
    return array.dtype.name, array.shape, array.tolist() if array.dtype == object else array.tobytes()


def read_tensors(reply):
    """HttpClient leaves this to its caller: it returns the message, or the parsed JSON."""
    is_json = isinstance(reply, dict)
    outputs = {}
    for tensor in reply["outputs"][0]["tensor"] if is_json else reply.outputs[0].tensor:
        fields = tensor if is_json else {field.name: value for field, value in tensor.ListFields()}
        code, alias = fields.get("elem_type", 0), fields["alias_name"]
        if code in RAW:
            content = fields["tensor_content"]
            flat = np.frombuffer(base64.b64decode(content) if is_json else content, RAW[code])
        elif code == 20:
            flat = np.array(list(fields["data"]), object)
        else:
            flat = np.fromiter(fields.get(FIELDS[code][1], ()), FIELDS[code][0])
        outputs[alias] = flat.reshape(list(fields["shape"]))
        if "lod" in fields:
            outputs[alias + ".lod"] = np.array(fields["lod"])
    return outputs


def predict(mode, port, config, feed, **options):
    client = connect(mode, port, config)
    reply = client.predict(feed={name: unpack(value) for name, value in feed.items()}, **options)
    if mode.endswith("gzip") and client.total_data_number > 512:
        assert client.headers["Content-Encoding"] == "gzip"
    if reply is None:
        return None
    return {name: pack(array) for name, array in (reply if mode == "brpc" else read_tensors(reply)).items()}


def main():
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # the clients print their errors
        answer = __version__
        while True:
            pickle.dump(answer, answers, 4)
            answers.flush()
            request = pickle.load(sys.stdin.buffer)
            try:
                answer = predict(**request)
            except Exception as error:
                answer = repr(error)


main()
