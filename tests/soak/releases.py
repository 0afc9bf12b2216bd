"""The releases of a soak: good ones, and each kind of bad one that the monitor or vetting can see."""

import hashlib
import io
import json
import os
import tarfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from serving.dialects.paddle import layout
from serving.supervisor.store import VersionStore
from tests.releases import helpers
from tests.server.helpers import write_spinner
from tests.support.models import write_linear
from tests.support.onnx_models import write_onnx_linear


def _cut(write: Callable, name: str, by: int) -> Callable:
    def write_cut(folder: Path, bias: float) -> None:
        path = write(folder, bias) / name
        os.truncate(path, path.stat().st_size - by)

    return write_cut


def _fails_its_example(folder: Path, bias: float) -> None:
    helpers.write_example(write_onnx_linear(folder, bias), "zeros.json", [[0] * 13], [[bias + 1]])


def _no_model(folder: Path, bias: float) -> None:
    folder.mkdir()
    (folder / "README").write_text(str(bias))


# What the server must say of each.
REJECTED = {
    "NaN": (helpers.write_nan, "has NaN"),
    "renamed input": (helpers.write_renamed_input, "has no input"),
    "renamed output": (helpers.write_renamed_output, "has no output"),
    "fails real requests": (lambda folder, bias: helpers.write_fragile(folder, bias, -8), "cannot run"),
    "drift": (lambda folder, bias: write_onnx_linear(folder, bias + 1e4), "drifts by"),
    "fails its example": (_fails_its_example, "fails its example"),
    "graph cut short": (_cut(write_onnx_linear, "model.onnx", 20), "model.onnx"),
    "weights cut by 4 bytes": (_cut(write_linear, "fc_0.w_0", 4), "fc_0.w_0"),
    "hangs": (lambda folder, bias: write_spinner(folder, bias, always=True), "did not finish"),
    "no model": (_no_model, "no model"),
}
REFUSED_BY_THE_MONITOR = ("tar cut short", "wrong digest")
FAULTS = (*REJECTED, *REFUSED_BY_THE_MONITOR)


class Release(NamedTuple):
    fault: str | None
    bias: float
    digest: str | None  # if it is good
    archive: bytes
    donefile: bytes

    def upload(self, remote: Path) -> None:
        for name, content in (("model.tar", self.archive), ("fluid_time_file", self.donefile)):
            (remote / "upload").write_bytes(content)
            (remote / "upload").replace(remote / name)


def make_release(number: int, fault: str | None, scratch: Path) -> Release:
    """Every seventh good one is a Paddle model. Each has its own bias, by which its answers are known."""
    folder, bias = scratch / f"release-{number}", 1 + number / 100
    good = write_linear if number % 7 == 0 else write_onnx_linear
    (REJECTED[fault][0] if fault in REJECTED else good)(folder, bias)
    digest = None if fault else VersionStore(scratch / "digests", layout).snapshot(folder).digest
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        tar.add(folder, ".")
    archive = packed.getvalue()
    announced = hashlib.sha256(archive + b"x" * (fault == "wrong digest")).hexdigest()
    manifest = {"hotserve_release": 1, "name": "model.tar", "sha256": announced, "size": len(archive)}
    is_plain = fault == "tar cut short" or (fault is None and number % 2)
    donefile = str(time.time_ns()) if is_plain else json.dumps(manifest)
    return Release(
        fault, bias, digest, archive[:1700] if fault == "tar cut short" else archive, donefile.encode()
    )
