"""A chain and a pipeline through the stock clients, each with a swap under load."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from benchmarks.peer_setup import PYTHON, build_environment
from tests.compat.stock import MODES
from tests.server.helpers import stamp
from tests.support.clients import Load
from tests.support.models import LINEAR_WEIGHTS, write_chain, write_linear
from tests.support.pipeline import release_prices, start_shop
from tests.support.server import wait_until


def test_a_chain_with_a_list_of_configs(stock, serve, tmp_path):
    folders = write_chain(tmp_path, 1.0)
    configs = os.pathsep.join(str(folder / "serving_server_conf.prototxt") for folder in folders)
    server = serve(folders, wait=False)
    server.expect(r"graph .* is live")
    x, biases = np.arange(26, dtype="float32").reshape(2, 13), set()

    def step(_, number):
        answer = stock.predict(
            MODES[number % len(MODES)], server.port, configs, {"x": x}, fetch=["price"], batch=True
        )
        biases.update((answer["price"] - (x - x.mean(axis=0)) @ LINEAR_WEIGHTS).round(2).flat)

    with Load(server.port, step, clients=1, transports=["proto"]) as load:
        load.wait_for_more(len(MODES))
        stamp(write_linear(folders[1], 2.0))
        wait_until(lambda: 2.0 in biases or load.failures)
        load.wait_for_more(len(MODES))
    assert (load.failures, biases) == ([], {1.0, 2.0})


@pytest.mark.timeout(900)  # the first run installs Paddle Serving
def test_a_pipeline(tmp_path):
    build_environment()  # the stock client imports the stock server
    with start_shop(tmp_path) as server:
        server.next_live()
        command = [
            PYTHON,
            "-I",
            Path(__file__).with_name("pipeline_driver.py"),
            f"127.0.0.1:{server.rpc_port}",
        ]
        replies = []
        with subprocess.Popen(
            command, cwd=tmp_path, env=os.environ | {"no_proxy": "*"}, stdout=subprocess.PIPE, text=True
        ) as client:
            for line in client.stdout:
                if line.startswith("REPLY"):
                    replies.append(json.loads(line.removeprefix("REPLY")))
                    if len(replies) == 20:
                        release_prices(tmp_path, 1)
    assert client.returncode == 0
    refused, *before, after = replies
    assert (refused, after) == ([77], [0, "114.0", "214.0"])
    assert len(before) >= 19 and all(reply == [0, "113.0", "213.0"] for reply in before)
