"""A text model as its author wrote it, updated in poll mode while clients call it."""

import contextlib
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as httpclient

from tests.support.program import PATIENCE
from tests.support.python_models import add_version, write_models
from tests.support.server import wait_until
from tests.support.triton import TritonServer

_CONFIG = """
name: "relations"
backend: "python"
max_batch_size: 32
input [ { name: "text", data_type: TYPE_STRING, dims: [ -1 ] } ]
output [ { name: "output", data_type: TYPE_STRING, dims: [ -1, -1 ] } ]
instance_group [ { count: 1, kind: KIND_CPU } ]
"""
_MODEL = """
import json, os, time
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def initialize(self, args):
        config = pb_utils.get_output_config_by_name(json.loads(args["model_config"]), "output")
        self.dtype = pb_utils.triton_string_to_numpy(config["data_type"])
        with open(args["model_repository"] + "/" + args["model_version"] + "/weights/relation.txt") as file:
            self.relation = file.read()
        self.is_warm = False

    def execute(self, requests):
        if not self.is_warm:
            print("first call of", self.relation)
            while os.path.exists("cold"):
                time.sleep(0.005)
            self.is_warm = True
        responses = []
        for request in requests:
            texts = pb_utils.get_input_tensor_by_name(request, "text").as_numpy()
            found = [[json.dumps([row[0].decode(), self.relation], ensure_ascii=False)] for row in texts]
            tensor = pb_utils.Tensor("output", np.array(found).astype(self.dtype))
            responses.append(pb_utils.InferenceResponse(output_tensors=[tensor]))
        return responses
"""
_RELATIONS = {"1": "作者", "2": "出生地", "4": "国籍"}


def _weights(version: str) -> dict[str, str]:
    return {"weights/relation.txt": _RELATIONS[version]}


@contextlib.contextmanager
def _clients(port: int):
    """Four threads check every answer. Gives the versions that have answered each."""
    stop, versions = threading.Event(), [[] for _ in range(4)]

    def call(seen: list[str]) -> None:
        with httpclient.InferenceServerClient(f"127.0.0.1:{port}", network_timeout=PATIENCE) as client:
            for rows in itertools.islice(itertools.cycle(range(1, 33)), 100_000):
                texts = [f"《骆驼祥子》是老舍的第{row}部小说" for row in range(rows)]
                given = httpclient.InferInput("text", [rows, 1], "BYTES")
                given.set_data_from_numpy(np.array([[text.encode()] for text in texts], object))
                result = client.infer("relations", [given])
                version, output = result.get_response()["model_version"], result.as_numpy("output")
                assert output.shape == (rows, 1)
                assert [json.loads(row[0]) for row in output] == [
                    [text, _RELATIONS[version]] for text in texts
                ]
                seen.append(version)
                if stop.wait(0.005):
                    return

    def answered_by(version: str, count: int = 32) -> None:
        marks = [len(seen) for seen in versions]

        def enough() -> bool:
            for future in futures:
                assert not future.done(), future.result()
            return all(
                seen[mark:].count(version) >= count for seen, mark in zip(versions, marks, strict=True)
            )

        wait_until(enough)

    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(call, seen) for seen in versions]
        try:
            yield answered_by
        finally:
            stop.set()
    for future, seen in zip(futures, versions, strict=True):
        future.result()
        assert seen == sorted(seen)


@pytest.fixture
def server(tmp_path):
    repository = write_models(tmp_path / "models", {"relations": (_CONFIG, _MODEL, _weights("1"))})
    flags = ("--model-control-mode=poll", "--repository-poll-secs=1")
    with TritonServer(repository, tmp_path, *flags) as server:
        server.wait_until_started()
        yield server


def test_a_version_that_is_added_under_load_is_warm_before_it_takes_over(server, tmp_path):
    with _clients(server.port) as answered_by:
        answered_by("1")
        (tmp_path / "cold").touch()
        add_version(tmp_path / "models/relations", 2, _MODEL, _weights("2"))
        server.expect("first call of 出生地")
        answered_by("1")
        (tmp_path / "cold").unlink()
        answered_by("2")
    assert not list((tmp_path / "models").rglob("__pycache__"))


def test_versions_that_fail_to_import_or_hang_in_loading_do_not_hold_up_the_next(server, tmp_path):
    model = tmp_path / "models/relations"
    with _clients(server.port) as answered_by:
        add_version(model, 2, "import absent_package")
        server.expect("No module named 'absent_package'")
        answered_by("1", 3)
        add_version(model, 3, "import os, time\nprint('hanging in', os.getpid())\ntime.sleep(600)")
        hung = int(server.expect(r"hanging in \d+").split()[-1])
        answered_by("1", 3)
        add_version(model, 4, _MODEL, _weights("4"))
        answered_by("4", 3)
        wait_until(lambda: hung not in [process.pid for process in server.processes()])
