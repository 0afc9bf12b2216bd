"""A pipeline's script as a real server on loopback, and pages of text for the OCR example."""

import base64
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import requests
import yaml
from PIL import Image, ImageDraw, ImageFont

from tests.support.models import CACHE, PPOCR, ppocr_model
from tests.support.onnx_models import write_onnx
from tests.support.program import PATIENCE, PROJECT
from tests.support.server import AnyServer, free_port

SCRIPTS = PROJECT / "tests/graphs/pipelines"
OCR = PROJECT / "examples/ocr"


class PipelineServer(AnyServer):
    """Runs a copy of the script and its neighbours in `home`, with `config` as config.yml."""

    def __init__(self, script: Path, home: Path, config: dict, *flags, name: str = "shop"):
        for file in script.parent.glob("*.py"):
            shutil.copy(file, home)
        self.name, self.rpc_port = name, free_port()
        config = {**config, "host": "127.0.0.1", "http_port": free_port(), "rpc_port": self.rpc_port}
        (home / "config.yml").write_text(yaml.safe_dump(config))
        super().__init__(script.stem, flags, home, config["http_port"])

    def next_live(self) -> str:
        return re.search(r"version (\w+)", self.expect(r"graph '.*': version \w+ is live"))[1]

    def post(self, body, path: str | None = None) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False
            url = f"http://127.0.0.1:{self.port}{path or f'/{self.name}/prediction'}"
            return session.post(url, body if isinstance(body, bytes) else json.dumps(body), timeout=PATIENCE)

    def ask(self, **values: str) -> dict:
        """The reply's pairs, or else its `err_no` and `err_msg`."""
        reply = self.post({"key": list(values), "value": list(values.values())}).json()
        if reply["err_no"]:
            return {"err_no": reply["err_no"], "err_msg": reply["err_msg"]}
        return dict(zip(reply["key"], reply["value"], strict=True))

    def pids(self, model: str) -> list[int]:
        (found,) = (each for each in self.status()["models"] if each["name"] == model)
        return [worker["pid"] for worker in found["workers"] if worker["state"] == "live"]

    def is_settled(self) -> bool:
        workers = [worker for model in self.status()["models"] for worker in model["workers"]]
        return all(worker["settled"] and worker["state"] in ("live", "reserve") for worker in workers)


def copy_ocr_models(folder: Path) -> Path:
    for kind in PPOCR:
        shutil.copytree(ppocr_model(kind), folder / kind)
    shutil.copy(next(CACHE.glob("ppocr/**/ppocr_keys_v1.txt")), folder)
    return folder


def page(lines: list[str], size: tuple[int, int], upside_down: bool = False) -> bytes:
    """A JPEG."""
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).multiline_text(
        (16, 16), "\n".join(lines), "black", ImageFont.load_default(28), spacing=28
    )
    image.rotate(180 * upside_down).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def as_text(image: bytes) -> str:
    return base64.b64encode(image).decode()


def read_directly(models: Path, images: list[bytes], scratch: Path) -> list[str]:
    paths = [scratch / f"{index}.jpg" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        path.write_bytes(image)
    done = subprocess.run([sys.executable, OCR / "direct.py", models, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def write_pricer(folder: Path, bias: float) -> Path:
    """Its `price` is the sum of a row of 13, plus the bias."""
    graph = f"""(float[N,13] x) => (float[N,1] price) {{
        bias = Constant<value = float {{{bias}}}>()
        product = MatMul(x, weights)
        price = Add(product, bias)
    }}"""
    return write_onnx(folder, graph, {"weights": np.ones((13, 1), "float32")})


def start_shop(home: Path) -> PipelineServer:
    """The left price has a bias of 100, and the right one of 200."""
    ops = {"left": {"concurrency": 2}, "right": {"timeout": 1000, "retry": 2}}
    for number, (name, op) in enumerate(ops.items(), 1):
        write_pricer(home / "models" / name, 100 * number)
        op["local_service_conf"] = {"model_config": f"models/{name}", "engine": "onnxruntime"}
    return PipelineServer(SCRIPTS / "shop.py", home, {"op": ops, "gateways": 2, "worker_num": 4})


def release_prices(home: Path, number: int) -> None:
    write_pricer(home / "models/left", 100 + number)
    write_pricer(home / "models/right", 200 + number)
    (home / "models/fluid_time_file").touch()
