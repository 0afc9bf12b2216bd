"""examples/ocr on hotserve and on the real Paddle Serving. The script differs only in its import."""

import argparse
import contextlib
import copy
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil
import requests
import yaml

from benchmarks import peer_setup
from benchmarks.report import machine, table
from serving.machine import usable_cores
from tests.support.models import CACHE
from tests.support.old_python import building, pip_install
from tests.support.pipeline import OCR, PipelineServer, as_text, copy_ocr_models, page, read_directly
from tests.support.program import PATIENCE
from tests.support.server import free_port, wait_until

_LIBRARIES = CACHE / "paddle-serving-ocr"
_PINS = ["opencv-python-headless==5.1.0.95", "pyclipper==1.3.0.post6"]
_OUTPUTS = {"det": "sigmoid_0.tmp_0", "cls": "softmax_0.tmp_0", "rec": "softmax_11.tmp_0"}
_LINES = ["Invoice 2048", "Order 77310 of 12 May", "Total 349.90", "Paid by card", "Thank you for your visit"]
_PAGES = [(3, (480, 224)), (5, (640, 480)), (2, (416, 160)), (4, (512, 320))]  # lines, and size
_CACHED_SHAPES = 32  # more than the pages make
# On some CPUs, one of Paddle 2.6.2's graph passes crashes on the recogniser. Paddle Serving's only setting
# for that is `ir_optim: false`, which costs it all the other passes. The patched peers lose just that one.
_PEER_LAUNCHER = """
import runpy, sys
import cv2, pyclipper, requests, paddle_serving_server.web_service  # these crash if imported after Paddle
from paddle import inference
create = inference.create_predictor
inference.create_predictor = lambda config: config.delete_pass("self_attention_fuse_pass") or create(config)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class Run(NamedTuple):
    images_per_second: float
    cpu_ms_per_image: float
    wrong: int


class Contender:
    def __init__(self, pid: int, port: int, pages: dict[bytes, str]) -> None:
        self._root = psutil.Process(pid)
        self._url = f"http://127.0.0.1:{port}/ocr/prediction"
        self._pages = list(pages.items())

    def run(self, clients: int, seconds: float) -> Run:
        """Each client sends whole rounds of the pages, so that every run has the same mix."""
        cpu, start = self._cpu_seconds(), time.monotonic()

        def client(number: int) -> list[bool]:
            turn = number % len(self._pages)
            verdicts: list[bool] = []
            with requests.Session() as session:
                session.trust_env = False
                while not verdicts or time.monotonic() < start + seconds:
                    for body, text in self._pages[turn:] + self._pages[:turn]:
                        reply = session.post(self._url, body, timeout=PATIENCE).json()
                        verdicts.append(reply.get("value", [])[:1] == [text])
            return verdicts

        with ThreadPoolExecutor(clients) as pool:
            verdicts = [each for some in pool.map(client, range(clients)) for each in some]
        elapsed, cpu = time.monotonic() - start, self._cpu_seconds() - cpu
        return Run(len(verdicts) / elapsed, 1000 * cpu / len(verdicts), verdicts.count(False))

    def _cpu_seconds(self) -> float:
        return sum(sum(each.cpu_times()[:4]) for each in (self._root, *self._root.children(recursive=True)))


def tuned(config: dict, concurrency: int) -> dict:
    config = copy.deepcopy(config)
    for name, op in config["op"].items():
        op["concurrency"] = 1 if name == "cls" else concurrency
        op["local_service_conf"] |= {"use_mkldnn": True, "mkldnn_cache_capacity": _CACHED_SHAPES}
    return config


@contextlib.contextmanager
def run_peer(home: Path, models: Path, config: dict, patched: bool) -> Iterator[tuple[int, int]]:
    shutil.copytree(OCR, home)
    script = home / "web_service.py"
    text, count = re.subn(
        r"from serving\.pipeline ", "from paddle_serving_server.web_service ", script.read_text()
    )
    assert count == 1
    script.write_text(text)
    port = free_port()
    (home / "config.yml").write_text(yaml.safe_dump(config | {"http_port": port, "rpc_port": free_port()}))
    variables = {
        "PYTHONPATH": str(_LIBRARIES),
        "SERVING_HOME": str(home),
        "OMP_NUM_THREADS": "1",
        "no_proxy": "*",
    }
    with (home / "log").open("w") as log:
        # In its own process group: it kills the whole group when a model fails to load.
        process = subprocess.Popen(
            [peer_setup.PYTHON, *(("-c", _PEER_LAUNCHER) if patched else ()), script, models],
            cwd=home,
            env=os.environ | variables,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def answers() -> bool:
        if process.poll() is not None:
            raise RuntimeError(f"Paddle Serving failed:\n{(home / 'log').read_text()}")
        with contextlib.suppress(requests.ConnectionError), requests.Session() as session:
            session.trust_env = False
            return session.post(f"http://127.0.0.1:{port}/ocr/prediction", "{}", timeout=PATIENCE).ok
        return False

    try:
        wait_until(answers)
        yield process.pid, port
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def prepare(scratch: Path) -> tuple[Path, dict[bytes, str]]:
    """The models, with the configs that Paddle Serving needs, and each request's right answer."""
    models = copy_ocr_models(scratch / "models")
    for kind, output in _OUTPUTS.items():
        (models / kind / "serving_server_conf.prototxt").write_text(
            'feed_var { name: "x" alias_name: "x" feed_type: 1 shape: 3 }\n'
            f'fetch_var {{ name: "{output}" alias_name: "{output}" fetch_type: 1 shape: 1 }}\n'
        )
    images = [page(_LINES[-count:], size) for count, size in _PAGES]
    bodies = [json.dumps({"key": ["image"], "value": [as_text(image)]}).encode() for image in images]
    return models, dict(zip(bodies, read_directly(models, images, scratch), strict=True))


def compare(scratch: Path, flags: argparse.Namespace) -> dict[str, list[Run]]:
    models, pages = prepare(scratch)
    config = yaml.safe_load((OCR / "config.yml").read_text())
    released = tuned(config, usable_cores())
    released["op"]["rec"]["local_service_conf"]["ir_optim"] = False
    peers = {"Paddle Serving as released, oneDNN, no ir_optim for rec": released}
    peers["Paddle Serving patched, the same config.yml"] = config
    peers |= {f"Paddle Serving patched, oneDNN, concurrency {n}": tuned(config, n) for n in flags.concurrency}
    with contextlib.ExitStack() as stack:
        (scratch / "ours").mkdir()
        server = PipelineServer(OCR / "web_service.py", scratch / "ours", config, models, name="ocr")
        stack.callback(server.kill)
        server.next_live()
        contenders, groups = {"hotserve": Contender(server.process.pid, server.port, pages)}, {}
        # It moves to the fastest engine once real requests have shown that to be right.
        wait_until(lambda: contenders["hotserve"].run(1, 0) and server.is_settled())
        contenders["hotserve"].run(flags.clients, 0)
        for index, (name, settings) in enumerate(peers.items()):
            peer = run_peer(scratch / f"peer{index}", models, settings, patched=settings is not released)
            groups[name], port = stack.enter_context(peer)
            contenders[name] = Contender(groups[name], port, pages)
            contenders[name].run(flags.clients, 0)
            os.killpg(groups[name], signal.SIGSTOP)  # it polls while idle
        runs: dict[str, list[Run]] = {name: [] for name in contenders}
        for _ in range(flags.rounds):
            for name, contender in contenders.items():
                if name in groups:
                    os.killpg(groups[name], signal.SIGCONT)
                runs[name].append(contender.run(flags.clients, flags.seconds))
                if name in groups:
                    os.killpg(groups[name], signal.SIGSTOP)
        return runs


def main() -> int:
    cores = usable_cores()
    parser = argparse.ArgumentParser("python -m benchmarks.ocr", description=__doc__)
    parser.add_argument("--clients", type=int, default=2 * cores, help="(default: 2 for each core)")
    parser.add_argument("--seconds", type=float, default=4, help="the least that a run takes (default: 4)")
    parser.add_argument("--rounds", type=int, default=3, help="(default: 3)")
    parser.add_argument(
        "--concurrency",
        type=int,
        nargs="+",
        default=[cores],
        help="the tuned peer's",
    )
    parser.add_argument("--no_namespace", action="store_true", help="let the peer listen on every interface")
    parser.add_argument("--in_namespace", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.in_namespace:
        peer_setup.raise_loopback()
    else:
        peer_setup.build_environment()
        with building(_LIBRARIES, _PINS) as needed:
            if needed:
                pip_install(peer_setup.ENVIRONMENT, "--no-deps", "--target", _LIBRARIES, *_PINS)
        if not flags.no_namespace:
            peer_setup.restart_isolated("--in_namespace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(machine(), flush=True)
    with tempfile.TemporaryDirectory(prefix="hotserve-ocr-") as scratch:
        runs = compare(Path(scratch), flags)
    rates = {name: statistics.median(run.images_per_second for run in each) for name, each in runs.items()}
    rows = [
        [
            name,
            f"{rates[name]:.1f}",
            f"{min(each).images_per_second:.1f} to {max(each).images_per_second:.1f}",
            f"{rates['hotserve'] / rates[name]:.1f}x",
            f"{statistics.median(run.cpu_ms_per_image for run in each):.0f}",
            str(sum(run.wrong for run in each)),
        ]
        for name, each in runs.items()
    ]
    head = ["Server", "Images/s", "Range", "hotserve is", "CPU ms an image", "Wrong"]
    table(f"JPEG to text, {flags.clients} clients over HTTP", head, rows)
    return int(any(run.wrong for each in runs.values() for run in each))


if __name__ == "__main__":
    sys.exit(main())
