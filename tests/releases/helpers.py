"""Linear models with one fault each, and the operator's commands."""

import contextlib
import json
from pathlib import Path

import numpy as np

from tests.server.helpers import paused
from tests.support.models import LINEAR_WEIGHTS
from tests.support.onnx_models import write_onnx
from tests.support.program import run
from tests.support.server import wait_until

HUGE = {"x": np.full((1, 13), 2000, "float32")}


def write_variant(folder: Path, body: str, bias: float = 0, head: str = "") -> Path:
    """`body` turns `linear` into `price`."""
    graph = f"""{head or "(float[N,13] x) => (float[N,1] price)"} {{
        bias = Constant<value = float[1] {{{bias}}}>()
        product = MatMul(x, weights)
        linear = Add(product, bias)
        {body}
    }}"""
    return write_onnx(folder, graph, {"weights": LINEAR_WEIGHTS})


def write_fragile(folder: Path, bias: float = 0, above: float = 1000) -> Path:
    """Fails on inputs with a value above the limit, and on no others."""
    body = f"""limit = Constant<value = float {{{above}}}>()
        largest = ReduceMax<keepdims = 0>(x)
        over = Greater(largest, limit)
        index = Cast<to = 7>(over)
        table = Constant<value = float[1] {{0}}>()
        nothing = Gather(table, index)
        price = Add(linear, nothing)"""
    return write_variant(folder, body, bias)


def write_nan(folder: Path, bias: float = 0) -> Path:
    body = "zero = Sub(linear, linear)\n price = Div(zero, zero)"
    return write_variant(folder, body, bias)


def write_renamed_input(folder: Path, bias: float = 0) -> Path:
    graph = f"""(float[N,13] features) => (float[N,1] price) {{
        bias = Constant<value = float[1] {{{bias}}}>()
        product = MatMul(features, weights)
        price = Add(product, bias)
    }}"""
    return write_onnx(folder, graph, {"weights": LINEAR_WEIGHTS})


def write_renamed_output(folder: Path, bias: float = 0) -> Path:
    return write_variant(folder, "cost = Identity(linear)", bias, "(float[N,13] x) => (float[N,1] cost)")


def write_example(folder: Path, name: str, x, price, **more) -> Path:
    (folder / "hotserve_examples").mkdir(exist_ok=True)
    path = folder / "hotserve_examples" / name
    path.write_text(json.dumps({"inputs": {"x": x}, "outputs": {"price": price}, **more}))
    return path


def command(server, name: str, *arguments, succeeds: bool = True) -> str:
    result = run("serving.cli", name, *arguments, "--port", server.port)
    assert (result.returncode == 0) == succeeds, result.stdout + result.stderr
    return result.stdout + result.stderr


@contextlib.contextmanager
def during_a_load(server, name: str):
    """Holds a model's standby still. Gives its pid, and a test of whether it has been told to load."""

    def model() -> dict:
        return next(each for each in server.status()["models"] if each["name"] == name)

    (pid,) = wait_until(lambda: model()["standby_pids"])
    with paused(pid):
        yield pid, lambda: any(worker["pid"] == pid for worker in model()["workers"])
