"""The walk accepts what Paddle saves, and refuses it cut, lengthened or meant for another graph."""

import io
import tempfile
from pathlib import Path

import numpy as np

from serving.core.errors import ContentFault
from serving.core.spec import DYNAMIC, ModelFiles, TensorSpec
from serving.engines.paddle_import import core, paddle
from serving.engines.paddle_params import check_parameters
from tests.fuzz.choices import Choices
from tests.fuzz.comparing import REFUSED, outcome

_DTYPES = ("float32", "float64", "float16", "int64", "int32", "int16", "int8", "uint8", "bool", "complex64")


def _saved(array: np.ndarray, has_lod: bool) -> bytes:
    tensor = core.LoDTensor() if paddle.__version__.startswith("2.") else core.DenseTensor()
    tensor.set(array, paddle.CPUPlace())
    if has_lod:
        tensor.set_lod([[0, 1], [0, len(array)]])
    paddle.save(tensor, file := io.BytesIO(), use_binary_format=True)
    return file.getvalue()


def _walk(stream: bytes, shapes: list[tuple[int, ...]]):
    parameters = [TensorSpec(f"w{index}", shape=shape) for index, shape in enumerate(shapes)]
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(stream)
        path = Path(file.name)
        files = ModelFiles("paddle_pir", "graph", path.name)
        return outcome(check_parameters, path.parent, files, parameters, errors=(ContentFault,))


def check(choices: Choices) -> None:
    shapes = choices.several(lambda: tuple(choices.several(lambda: 1 + choices.below(4), 3, 1)), 3, 1)
    stream = b"".join(_saved(np.ones(shape, choices.pick(_DTYPES)), choices.one_in(3)) for shape in shapes)
    assert _walk(stream, shapes) == []
    assert _walk(stream[: choices.below(len(stream))], shapes) is REFUSED
    assert _walk(stream + b"\0" + choices.blob(), shapes) is REFUSED
    assert _walk(stream, [*shapes[:-1], (*shapes[-1], 2)]) is REFUSED
    _walk(choices.damaged(stream), choices.pick((shapes, [(DYNAMIC,)] * len(shapes))))
