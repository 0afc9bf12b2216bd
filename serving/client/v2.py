"""Requests in KServe v2 over HTTP, which every tensor model answers."""

import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from serving.core.request import Parameters
from serving.core.tensor import Array
from serving.dialects.triton.wire.tensors import DATATYPES, to_raw
from serving.dialects.triton.wire.tensors import DTYPES as DTYPES

BINARY_ONLY = (DTYPES["FP16"], DTYPES["BF16"])
LOD_SUFFIX = ".lod"


class Body(NamedTuple):
    text: str
    binary: bytes  # follows the text
    headers: dict[str, str]


def model_path(model: str) -> str:
    return f"/v2/models/{quote(model, safe='', errors='surrogateescape')}"


def has_type(array: Array) -> bool:
    return array.dtype in DATATYPES


def values_of(array: Array) -> list[Any]:
    values: list[Any] = array.ravel().tolist()
    return [value.decode() for value in values] if array.dtype.hasobject else values


def to_json(content: object) -> str:
    """Chinese stays readable, and what a terminal would obey does not."""
    text = json.dumps(content, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(content).replace("\x7f", "\\u007f")


def encode(inputs: Mapping[str, Array], binary: Collection[str], parameters: Parameters | None) -> Body:
    """The inputs that `binary` names go as raw bytes. Raises `ValueError`."""
    entries, parts = [], []
    for name, array in inputs.items():
        if not has_type(array):
            raise ValueError(f"KServe v2 has no type for input {name!r}, which is {array.dtype}")
        entry: dict[str, object] = {"name": name, "datatype": DATATYPES[array.dtype], "shape": array.shape}
        if name in binary:
            parts.append(to_raw(array))
            entry["parameters"] = {"binary_data_size": len(parts[-1])}
        else:
            entry["data"] = values_of(array)
        entries.append(entry)
    text = to_json({"inputs": entries, **({"parameters": parameters} if parameters else {})})
    headers = {"Inference-Header-Content-Length": str(len(text.encode()))} if parts else {}
    return Body(text, b"".join(parts), headers)


def read_request(document: Any) -> tuple[dict[str, Array], Parameters]:
    """The inputs and parameters of a request in JSON. Raises `ValueError`."""
    try:
        inputs = {}
        for entry in document["inputs"]:
            array = np.array(entry["data"], DTYPES[entry["datatype"]])
            if array.dtype.hasobject:
                array = np.array([text.encode() for text in array.flat], object)
            inputs[entry["name"]] = array.reshape(entry["shape"])
        return inputs, dict(document.get("parameters", {}))
    except (LookupError, TypeError, AttributeError, OverflowError, ValueError) as error:
        raise ValueError(
            f'it must be {{"inputs": [...]}}, each with a name, datatype, shape and data ({error!r})'
        ) from None
