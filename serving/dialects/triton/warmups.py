"""The requests that `model_warmup` describes."""

import math
import os
import struct
from pathlib import Path
from typing import Any

import numpy as np
from tritonclient.utils import deserialize_bytes_tensor

from serving.core.declaration import Declaration
from serving.core.errors import ContentFault
from serving.core.request import Request, SequenceStep
from serving.core.spec import ModelFiles
from serving.core.tensor import DTYPE_BY_NAME, Array, NamedTensor, Tensor
from serving.dialects.triton.config import DTYPES, ModelConfig
from serving.dialects.triton.details import read_details
from serving.dialects.triton.validation import fed_tensors

_MAX_ELEMENTS = 1 << 28
_MAX_COUNT = 10_000


def warmups(folder: Path, files: ModelFiles, declaration: Declaration) -> list[Request]:
    config = read_details(declaration.details).config
    requests = []
    for sample in config.model_warmup:
        try:
            requests += [_request(folder, files, config, sample)] * min(max(sample.count, 1), _MAX_COUNT)
        except ValueError as error:
            raise ContentFault(f"its warm-up {sample.name!r} is wrong: {error}") from None
    return requests


def _request(folder: Path, files: ModelFiles, config: ModelConfig, sample: Any) -> Request:
    step = SequenceStep(1, start=True, end=True) if config.HasField("sequence_batching") else None
    rows = 1 if step else max(sample.batch_size, 1)
    if rows > max(config.max_batch_size, 1):
        raise ValueError(f"its batch_size is above max_batch_size, {config.max_batch_size}")
    declared = {tensor.name: tensor for tensor in config.input}
    scheduled = set(fed_tensors(config)) - set(declared)  # the sequence scheduler makes these
    inputs = []
    for name in sorted(set(sample.inputs) - scheduled):
        given = sample.inputs[name]
        if given.data_type not in DTYPES or min(given.dims, default=0) < 0:
            raise ValueError(f"input {name!r} needs a data_type, and dims without -1")
        if rows * math.prod(given.dims) > _MAX_ELEMENTS:
            raise ValueError(f"input {name!r} has more than {_MAX_ELEMENTS} elements")
        row = _row(folder, files, name, given)
        if name in declared and list(given.dims) == list(declared[name].reshape.shape):
            row = row.reshape(list(declared[name].dims))
        array = np.repeat(row[np.newaxis], rows, 0) if config.max_batch_size else row
        inputs.append(NamedTensor(name, name, Tensor(array)))
    return Request(config.name, inputs, sequence=step, name=sample.name)


def _row(folder: Path, files: ModelFiles, name: str, given: Any) -> Array:
    dtype, shape = DTYPE_BY_NAME[DTYPES[given.data_type]], tuple(given.dims)
    source, count = given.WhichOneof("input_data_type"), math.prod(shape)
    if source is None:
        raise ValueError(f"input {name!r} needs zero_data, random_data or input_data_file")
    if source == "input_data_file":
        member = os.path.normpath(f"warmup/{given.input_data_file}")
        if member not in files.members:
            raise ValueError(f"{member} is not in the model's folder")
        content = (folder / member).read_bytes()
        try:
            flat = (
                deserialize_bytes_tensor(content) if dtype.hasobject else np.frombuffer(content, dtype, count)
            )
            return np.array(flat[:count]).reshape(shape)
        except (ValueError, struct.error):
            raise ValueError(f"{member} does not hold the {count} elements of input {name!r}") from None
    if dtype.hasobject:
        return np.full(shape, b"", object)
    if source == "zero_data":
        return np.zeros(shape, dtype)
    # From 0 to 1, so that integers are valid as indices and floats are never NaN.
    values = np.asarray(np.random.default_rng(0).random(shape, np.float32))
    return np.asarray(values.round() if dtype.kind in "iub" else values, dtype)
