"""A release for each dialect, whose answer shows its number."""

import time
from pathlib import Path

import requests

from tests.server.helpers import LinearLoad
from tests.support.onnx_models import write_onnx_linear
from tests.support.program import PATIENCE, run
from tests.support.torchserve import archive
from tests.support.triton import adder, write_onnx_model

_ZEROS = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [0, 0]}
_PADDLE_ZEROS = {"name": "x", "elem_type": 1, "shape": [1, 13], "float_data": [0] * 13}


class PacedLoad(LinearLoad):
    """Leaves the cores to the servers that start meanwhile."""

    def _check(self, client, number: int) -> None:
        super()._check(client, number)
        time.sleep(0.02)


def write_release(command: str, folder: Path, number: int) -> Path:
    if command == "serve":
        write_onnx_linear(folder, number)
    elif command == "triton":
        write_onnx_model(folder, "adder", adder(number))
    else:
        handler = folder.with_name(f"constant_{number}.py")
        handler.write_text(f"def handle(data, context):\n    return data and [{number}] * len(data)\n")
        archive(folder, "constant", handler)
    return folder


def publish(command: str, store: Path, number: int, *flags) -> None:
    store.mkdir(parents=True, exist_ok=True)
    release = write_release(command, store.with_name(f"{store.name}-{number}"), number)
    done = run("serving.cli", "publish", release, store, "--no_check", *flags)
    assert done.returncode == 0, done.stderr


def ask(command: str, origin: str, **options) -> float:
    """The number of the release that answers."""
    path, body, read = {
        "serve": (
            "GeneralModelService/inference",
            {"tensor": [_PADDLE_ZEROS]},
            lambda reply: reply["outputs"][0]["tensor"][0]["float_data"][0],
        ),
        "triton": (
            "v2/models/adder/infer",
            {"inputs": [_ZEROS]},
            lambda reply: reply["outputs"][0]["data"][0],
        ),
        "torchserve": ("predictions/constant", {}, lambda reply: reply),
    }[command]
    reply = requests.post(f"{origin}/{path}", json=body, timeout=PATIENCE, **options)
    assert reply.status_code == 200, f"{reply.status_code}: {reply.text}"
    return read(reply.json())
