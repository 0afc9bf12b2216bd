"""What is sent: a payload as it is, or tensors that are given or invented, at each batch size."""

import argparse
import mimetypes
from collections.abc import Iterator
from urllib.parse import quote

import msgspec
import numpy as np

from serving.client import files, v2
from serving.commands.bench.target import BenchFailed, Target
from serving.core.request import Parameters
from serving.core.spec import DYNAMIC, ModelFiles, ModelSpec, TensorSpec
from serving.core.tensor import Array
from serving.vetting.probes import invent_requests

USUAL_BATCHES = (1, 8, 32)
_MOST_BYTES = 1 << 30


class _Input(msgspec.Struct):
    name: str
    datatype: str = ""
    shape: tuple[int, ...] = ()


class _Metadata(msgspec.Struct):
    inputs: list[_Input] = []


class _Config(msgspec.Struct):
    max_batch_size: int = 0


def messages(target: Target, flags: argparse.Namespace) -> Iterator[tuple[int, bytes]]:
    """Each batch size, with its request. Raises `BenchFailed`, `ValueError` or `OSError`."""
    if flags.payload:
        kind = flags.content_type or mimetypes.guess_type(flags.payload)[0] or "application/octet-stream"
        _check_size(flags.payload.stat().st_size)
        path = flags.path or f"/predictions/{quote(flags.model, safe='')}"
        yield 1, target.message(path, {"content-type": kind}, flags.payload.read_bytes())
        return
    model = v2.model_path(flags.model)
    metadata = msgspec.convert(target.get_json(model), _Metadata)
    most_rows = msgspec.convert(target.get_json(f"{model}/config"), _Config, strict=False).max_batch_size
    inputs, parameters = _example(flags, metadata.inputs, most_rows > 0)
    parameters["binary_data_output"] = not flags.text
    is_given = flags.request or flags.input
    usual = [] if is_given else [rows for rows in USUAL_BATCHES if rows <= most_rows]
    for rows in flags.batch or usual or [None]:
        sent = {name: _with_rows(name, array, rows) for name, array in inputs.items()} if rows else inputs
        if flags.text and any(array.dtype in v2.BINARY_ONLY for array in sent.values()):
            raise BenchFailed("FP16 and BF16 cannot be sent as JSON; leave out --text")
        body = v2.encode(sent, () if flags.text else sent, parameters)
        own_rows = next((len(array) for array in sent.values() if array.ndim and most_rows), 1)
        content = body.text.encode() + body.binary
        yield rows or own_rows, target.message(flags.path or f"{model}/infer", body.headers, content)


def _example(
    flags: argparse.Namespace, declared: list[_Input], has_batch: bool
) -> tuple[dict[str, Array], Parameters]:
    if flags.request:
        try:
            return v2.read_request(files.read_json(flags.request))
        except (ValueError, RecursionError) as error:
            raise BenchFailed(f"{flags.request}: {error}") from None
    names, shapes, inputs = [own.name for own in declared], dict(flags.shape), {}
    if not names:
        raise BenchFailed("the model declares no inputs; give --request or --payload")
    if strays := [name for name, _ in flags.shape + flags.input if name not in names]:
        raise BenchFailed(f"the model has no input {strays[0]!r}; its inputs are {names}")
    for name, file in flags.input:
        try:
            inputs[name] = files.read_npy(file, None)
        except (ValueError, EOFError) as error:
            raise BenchFailed(f"{file}: {error}") from None
    for own in declared:
        owner = own.name.removesuffix(v2.LOD_SUFFIX)
        if own.name not in inputs and owner in inputs:
            inputs[own.name] = np.array([0, len(inputs[owner])], np.int32)  # one sequence
        elif own.name not in inputs:
            inputs[own.name] = _invent(own, shapes.get(own.name), has_batch)
    return inputs, {}


def _invent(own: _Input, shape: tuple[int, ...] | None, has_batch: bool) -> Array:
    """Open axes are never guessed, since the figures depend on them."""
    is_declared = own.datatype in v2.DTYPES
    if shape is None:
        shape = tuple(1 if (axis, size) == (0, DYNAMIC) else size for axis, size in enumerate(own.shape))
        if DYNAMIC in shape or not is_declared:
            known = f"has the shape {list(own.shape)}" if is_declared else "has no declared shape"
            sizes = (
                ",".join("N" if size == DYNAMIC else str(size) for size in shape) if is_declared else "1,N"
            )
            raise BenchFailed(f"input {own.name!r} {known}; give its sizes, as in --shape {own.name}={sizes}")
    elif has_batch and len(shape) == len(own.shape) - 1:
        shape = (1, *shape)
    spec = TensorSpec(own.name, v2.DTYPES[own.datatype].name if is_declared else "float32", shape)
    for request in invent_requests(ModelSpec((spec,), ()), ModelFiles("code", "")):
        return request.inputs[0].tensor.array
    raise BenchFailed(f"input {own.name!r} is too large to invent; give --input")


def _with_rows(name: str, array: Array, rows: int) -> Array:
    if not array.shape or not len(array) or name.endswith(v2.LOD_SUFFIX):
        raise BenchFailed(f"input {name!r} has no batch axis; leave out --batch")
    _check_size(array.nbytes // len(array) * rows)
    return np.resize(array, (rows, *array.shape[1:]))


def _check_size(size: int) -> None:
    if size > _MOST_BYTES:
        raise BenchFailed(f"a request would be over {_MOST_BYTES >> 30} GiB")
