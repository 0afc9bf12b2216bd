"""Model repositories in Triton's layout, with inputs and their right answers."""

import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.peers.calls import MODEL
from benchmarks.workload import Arrays
from tests.support.triton import write_onnx_model, write_python_model


class TritonSettings(NamedTuple):
    instances: int
    batching: bool

    def __str__(self) -> str:
        return f"{self.instances} instance{'s' * (self.instances > 1)}{', batching' * self.batching}"

    def config(self) -> str:
        group = f"instance_group [{{ count: {self.instances} kind: KIND_CPU }}]\n"
        return group + "dynamic_batching {}\n" * self.batching


# Writes the models into a folder: for the peer with these settings, or for hotserve if there are none.
Repository = Callable[[Path, TritonSettings | None], object]

BATCHED = TritonSettings(1, True), TritonSettings(2, True)
UNBATCHED = TritonSettings(1, False), TritonSettings(2, False)
ALL_SETTINGS = *BATCHED, *UNBATCHED

# Small whole numbers, so that every engine's answer is the same to the bit.
WEIGHTS = np.arange(13, dtype="float32").reshape(13, 1) - 4
FLOATS = {"x": np.arange(13, dtype="float32").reshape(1, 13) % 3}
FLOATS_ANSWER = {"y": FLOATS["x"] @ WEIGHTS}

_MODEL_PY = """\
import numpy as np
import triton_python_backend_utils as pb_utils

{setup}


class TritonPythonModel:
    def execute(self, requests):
        xs = [pb_utils.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
{body}
        return [pb_utils.InferenceResponse([pb_utils.Tensor("{output}", y)]) for y in ys]
"""


class PythonModel(NamedTuple):
    """A model.py from x to y."""

    x: str  # the type and dims, as a config has them
    y: str
    expression: str  # of x
    setup: str = ""
    joins: bool = False  # it computes a batch at once
    output: str = "y"

    def write(self, folder: Path, settings: TritonSettings | None, name: str = MODEL) -> None:
        body = f"ys = [{self.expression} for x in xs]"
        if self.joins:
            body = (
                f"x = xs[0] if len(xs) == 1 else np.concatenate(xs)\nrows, ys = {self.expression}, []\n"
                "for x in xs:\n    ys.append(rows[: len(x)])\n    rows = rows[len(x) :]"
            )
        code = _MODEL_PY.format(setup=self.setup, output=self.output, body=textwrap.indent(body, " " * 8))
        config = f'backend: "python"\n{self.signature()}{settings.config() if settings else ""}'
        write_python_model(folder, name, config, code)

    def signature(self) -> str:
        tensors = f'input [{{ name: "x" {self.x} }}]\noutput [{{ name: "{self.output}" {self.y} }}]\n'
        return f"max_batch_size: 16\n{tensors}"


def several(models: Mapping[str, PythonModel], batching: bool) -> Repository:
    """The same files on both servers. hotserve gets one instance of each, which is a config's default."""
    return lambda folder, settings: [
        model.write(folder, settings or TritonSettings(1, batching), name) for name, model in models.items()
    ]


def tensor(kind: str, *dims: int) -> str:
    return f"data_type: TYPE_{kind} dims: {list(dims)}"


LINEAR = PythonModel(
    tensor("FP32", 13), tensor("FP32", 1), "x @ W", f'W = np.array({WEIGHTS.tolist()}, "float32")', joins=True
)
UPPER = PythonModel(
    tensor("STRING", -1), tensor("STRING", -1), "np.array([[s.upper() for s in row] for row in x], object)"
)


DOUBLE = PythonModel(tensor("FP32", -1), tensor("FP32", -1), "x * 2")


def floats(count: int) -> Arrays:
    """They take as many digits in JSON as real data does."""
    return {"x": np.random.default_rng(0).random((1, count), "float32")}


def doubled(count: int) -> tuple[Arrays, Arrays]:
    inputs = floats(count)
    return inputs, {"y": inputs["x"] * 2}


def strings(count: int) -> tuple[Arrays, Arrays]:
    texts = [f"request number {index} of the benchmark".encode() for index in range(count)]
    return {"x": np.array([texts], object)}, {"y": np.array([[text.upper() for text in texts]], object)}


def linear(folder: Path, settings: TritonSettings | None, name: str = MODEL) -> None:
    """The peer has no ONNX backend, and NumPy is its quickest way to the same product."""
    if settings:
        LINEAR.write(folder, settings, name)
    else:
        write_onnx_model(
            folder, name, "(float[N,13] x) => (float[N,1] y) { y = MatMul(x, w) }", weights={"w": WEIGHTS}
        )
