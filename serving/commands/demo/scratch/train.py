"""Trains the demo's model, which prices a house from 13 numbers, and saves it ready to serve.

    python train.py OUT [--version N]

The data is synthetic. Each version learns a market in which every house costs 10 more than in the last.
"""

import argparse
import os
from pathlib import Path

import numpy as np

os.environ["FLAGS_enable_pir_api"] = "0"  # noqa: SIM112 (Paddle 3 then saves a .pdmodel, which 2.6 loads too)

import paddle
from paddle import static

FEATURES = 13
STEPS = 500
CONFIG = """\
feed_var {{
  name: "x"
  alias_name: "x"
  is_lod_tensor: false
  feed_type: 1
  shape: 13
}}
fetch_var {{
  name: "{output}"
  alias_name: "price"
  is_lod_tensor: false
  fetch_type: 1
  shape: 1
}}
"""


def market(version: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    houses = random.normal(size=(2048, FEATURES))
    prices = 10 + 10 * version + houses @ random.normal(size=(FEATURES, 1))
    prices += random.normal(scale=0.1, size=prices.shape)
    return {"x": houses.astype("float32"), "paid": prices.astype("float32")}


def train(folder: Path, version: int) -> float:
    """Returns the root mean square error on the training data."""
    paddle.enable_static()
    paddle.seed(0)
    x, paid = static.data("x", [None, FEATURES]), static.data("paid", [None, 1])
    price = paddle.nn.Linear(FEATURES, 1)(x)
    loss = paddle.nn.functional.mse_loss(price, paid)
    forward = static.default_main_program().clone(for_test=True)
    paddle.optimizer.SGD(learning_rate=0.05).minimize(loss)

    executor = static.Executor(paddle.CPUPlace())
    executor.run(static.default_startup_program())
    data = market(version)
    for _ in range(STEPS):
        (error,) = executor.run(feed=data, fetch_list=[loss])

    program = static.normalize_program(forward, [x], [price])
    for op in program.global_block().ops:
        op.desc.remove_attr("op_callstack")  # it holds the paths of this machine
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.pdmodel").write_bytes(program.desc.serialize_to_string())
    weights = static.serialize_persistables([x], [price], executor, program=forward)
    (folder / "model.pdiparams").write_bytes(weights)
    (output,) = program.global_block().ops[-1].input_arg_names
    for side in ("server", "client"):
        (folder / f"serving_{side}_conf.prototxt").write_text(CONFIG.format(output=output))
    return float(np.sqrt(error))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Trains the demo's model and saves it ready to serve.")
    parser.add_argument("out", type=Path, help="the folder to write")
    parser.add_argument("--version", type=int, default=1, help="an average house costs 10 + 10 * VERSION")
    arguments = parser.parse_args()
    error = train(arguments.out, arguments.version)
    print(f"wrote version {arguments.version} to {arguments.out}; its prices are off by about {error:.2f}")
