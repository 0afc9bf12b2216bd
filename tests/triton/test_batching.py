"""`dynamic_batching`, warm-ups and the response cache, as a model sees them."""

from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import numpy as np
import pytest
from tritonclient import grpc
from tritonclient.utils import InferenceServerException

from tests.support.program import PATIENCE
from tests.support.server import wait_until
from tests.support.triton import TritonServer, adder, infer, write_onnx_model, write_python_model

# It answers with the number of its run and of the requests in it. A negative input holds the run.
CODE = """
    import pathlib, time
    import numpy as np
    import triton_python_backend_utils as utils

    class TritonPythonModel:
        runs = 0

        def execute(self, requests):
            self.runs += 1
            if requests[0].inputs()[0].as_numpy().min() < 0:
                pathlib.Path("held").touch()
                while pathlib.Path("held").exists():
                    time.sleep(0.01)
            y = np.array([[self.runs, len(requests)]], np.int32)
            return [utils.InferenceResponse([utils.Tensor("y", y)]) for _ in requests]
"""
TENSORS = """max_batch_size: 4
    input { name: "x" data_type: TYPE_INT32 dims: 1 }
    output { name: "y" data_type: TYPE_INT32 dims: 2 }
"""
CONFIGS = {
    "patient": "dynamic_batching { max_queue_delay_microseconds: 80000000 preferred_batch_size: 3 }",
    "ranked": """dynamic_batching { priority_levels: 3 default_priority_level: 2
        default_queue_policy { max_queue_size: 1 }
        priority_queue_policy { key: 3 value { default_timeout_microseconds: 1000 } } }""",
    "warm": """response_cache { enable: true } model_warmup { name: "w" batch_size: 2 count: 2
        inputs { key: "x" value { data_type: TYPE_INT32 dims: 1 zero_data: true } } }""",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("batching")
    for name, config in CONFIGS.items():
        write_python_model(home / "models", name, TENSORS + config, CODE)
    write_onnx_model(home / "models", "graph", adder(1))
    with TritonServer(home / "models", home, "--cache-config=local,size=100000") as running:
        running.held = home / "held"
        yield running.wait_until_started()


def ask(server, model, value=0, rows=1, **options):
    given = grpc.InferInput("x", [rows, 1], "INT32").set_data_from_numpy(np.full((rows, 1), value, np.int32))
    with grpc.InferenceServerClient(server.grpc_url) as client:
        return client.infer(model, [given], client_timeout=PATIENCE, **options).as_numpy("y")[0].tolist()


def test_requests_wait_for_a_preferred_batch(server):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: ask(server, "patient"), range(3))) == [[1, 3]] * 3


def test_priorities_and_queue_policies_hold(server):
    with ThreadPoolExecutor(4) as pool:
        pool.submit(ask, server, "ranked", -1)
        wait_until(server.held.exists)
        try:
            with pytest.raises(InferenceServerException, match=r"UNAVAILABLE.*(?i:time)"):
                ask(server, "ranked", priority=3)
            # Each queue has room for one, so a refusal shows that the other of the pair is waiting.
            waiting = []
            for priority in (0, 1):
                pair = {pool.submit(ask, server, "ranked", rows=4, priority=priority) for _ in range(2)}
                (refused,), rest = wait(pair, PATIENCE, FIRST_COMPLETED)
                assert "UNAVAILABLE" in str(refused.exception())
                waiting += rest
        finally:
            server.held.unlink()
    assert [future.result() for future in waiting] == [[3, 1], [2, 1]]


def test_warm_ups_run_first_and_only_a_model_that_asks_is_cached(server):
    assert [ask(server, "warm", value)[0] for value in (1, 1, 2)] == [3, 3, 4]
    assert ask(server, "patient", rows=3) != ask(server, "patient", rows=3)


def test_each_client_of_a_tensor_model_gets_its_own_rows(server):
    def check(seed):
        x = np.random.default_rng(seed).random((1 + seed % 4, 2), np.float32)
        return (infer(server, "graph", x=x)[1]["y"] == x + 1).all()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(check, range(100)))
