"""What tritonclient sends over HTTP is read back exactly, by the kept readers and by the general ones."""

import json

import numpy as np
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput

from serving.core.request import Response
from serving.core.tensor import NamedTensor, Tensor
from serving.dialects.triton.wire import json_codec
from serving.dialects.triton.wire.forms import Form
from serving.dialects.triton.wire.inference import Output
from serving.dialects.triton.wire.tensors import DTYPES, SHORT_DESCRIPTION_BYTES
from tests.fuzz.choices import Choices
from tests.fuzz.comparing import REFUSED, assert_same, outcome
from tests.fuzz.json_text import damaged_json, saved_json


def _decode(header: bytes, binary: bytes):
    def once(header: bytes):
        return outcome(json_codec.decode_request, memoryview(header + binary), len(header), "m", "")

    first = once(header)
    assert_same(first, once(header))
    if json.detect_encoding(header) == "utf-8":  # too long for anything to be kept, or read the short way
        padding = b" " * SHORT_DESCRIPTION_BYTES
        assert_same(first, once(header.replace(b'"data": [', b'"data": [' + padding) + padding))
    return first


def _output(choices: Choices, index: int) -> Output:
    datatype = choices.pick([each for each in DTYPES if each != "BF16"])  # the client has no type for it
    binary = datatype == "FP16" or choices.one_in(2)
    array = choices.array(DTYPES[datatype], as_text=not binary)
    return Output(f"{index}{choices.text()}", datatype, np.atleast_1d(array), binary)


def _request(choices: Choices, tensors: list[Output]) -> tuple[dict, bytes]:
    inputs = [InferInput(each.name, list(each.array.shape), each.datatype) for each in tensors]
    for given, each in zip(inputs, tensors, strict=True):
        given.set_data_from_numpy(each.array, binary_data=each.binary)
    if choices.one_in(4):
        inputs.append(InferInput("shared", [1], "FP32").set_shared_memory("region", 4, choices.below(3)))
    body, size = InferenceServerClient.generate_request_body(
        inputs,
        choices.several(lambda: InferRequestedOutput("y", choices.one_in(2), choices.below(2)), 2) or None,
        request_id="id",
        sequence_id=choices.pick((0, 5, "five")),
        priority=choices.below(2),
        parameters=choices.pick((None, {"own": 1.5})),
    )
    document = json.loads(body[:size])
    for given, each in zip(document["inputs"], tensors, strict=False):
        if "data" in given and choices.one_in(3):
            given["data"] = np.array(given["data"], object).reshape(each.array.shape).tolist()
    return document, body[size:] if size else b""


def _leaves(data: object) -> list:
    return [leaf for each in data for leaf in _leaves(each)] if isinstance(data, list) else [data]


def _compare_with_json(header: bytes, decoded) -> None:
    described = json.loads(header.decode(json.detect_encoding(header), "replace"))["inputs"]
    unshared = [
        each for each in described if (each.get("parameters") or {}).get("shared_memory_region") is None
    ]
    for given, read in zip(unshared, decoded.asked.request.inputs, strict=True):
        array = read.tensor.array
        assert (array.dtype, list(array.shape)) == (DTYPES[given["datatype"]], given["shape"])
        if "data" in given and not array.dtype.hasobject:
            assert_same(array.ravel(), np.array(_leaves(given["data"]), array.dtype))


def _compare_with_form(choices: Choices, document: dict, binary: bytes) -> None:
    header = json.dumps(document).encode()
    asked = _decode(header, binary).asked
    spans = json_codec.find_values(header + binary, asked.request.inputs, len(header) if binary else None)
    if not spans or not all(each.tensor.array.dtype.kind in "fiu" for each in asked.request.inputs):
        return
    form = Form(asked, header + binary, spans, is_text=not binary)
    other = (header, choices.damaged(binary)) if binary else (damaged_json(choices, document), b"")
    for body in ((header, binary), other):
        if values := form.values_in(b"".join(body)):
            assert_same(_decode(*body).asked.request, form.filled([values]).asked.request)


def check(choices: Choices) -> None:
    tensors = [_output(choices, index) for index in range(1 + choices.below(2))]
    document, binary = _request(choices, tensors)
    asked = _decode(saved_json(choices, document), binary).asked
    assert_same([NamedTensor(each.name, "", Tensor(each.array)) for each in tensors], asked.request.inputs)

    parts = json_codec.encode_response(asked, Response("1"), tensors)
    for each, described in zip(tensors, json.loads(parts[0])["outputs"], strict=True):
        if not each.binary:
            values = (
                [text.encode() for text in described["data"]]
                if each.datatype == "BYTES"
                else described["data"]
            )
            assert_same(each.array, np.array(values, each.array.dtype).reshape(described["shape"]))

    _compare_with_form(choices, document, binary)
    if binary and choices.one_in(4):
        _decode(json.dumps(document).encode(), choices.damaged(binary))
    elif (decoded := _decode(header := damaged_json(choices, document), binary)) is not REFUSED:
        _compare_with_json(header, decoded)
