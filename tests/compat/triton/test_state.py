"""Calls that change something, compared step by step: statistics, queues, shared memory, load and unload."""

import os
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest

from tests.compat.triton.http_cases import A, B, ask
from tests.compat.triton.peer import RealTriton
from tests.compat.triton.test_replies import call, http_view
from tests.support import v2
from tests.support.server import wait_until
from tests.support.triton import TritonServer
from tests.support.v2 import Call, send
from tests.support.wire_models import write_addsub


def counts(server) -> dict:
    """Of version 1 of addsub, without the times."""

    def flatten(path: str, value):
        if isinstance(value, dict) and value:
            return [pair for key, each in value.items() for pair in flatten(f"{path}.{key}", each)]
        return [] if path.endswith((".ns", ".last_inference")) else [(path, value)]

    (stats,) = send(server.port, Call("/v2/models/addsub/versions/1/stats")).json["model_stats"]
    stats["batch_stats"] = {each["batch_size"]: each for each in stats["batch_stats"]}
    found = dict(flatten("", stats))
    for line in send(server.metrics_port, Call("/metrics")).body.decode().splitlines():
        series, _, value = line.rpartition(" ")
        if 'model="addsub"' in series and 'version="1"' in series:
            found[series] = None if "duration" in series else float(value)
        elif line.startswith("# TYPE") and "pinned" not in line:
            found[series] = value
    return found


def test_statistics_and_metrics(servers):
    for server in servers:
        for rows in (1, 3, 3, 9):
            inputs = [v2.given(name, "INT32", [[1, 2, 3, 4]] * rows) for name in "ab"]
            send(server.port, v2.infer("addsub/versions/1", *inputs))
    # Triton counts a request a moment after it has answered.
    wait_until(lambda: counts(servers.real)[".execution_count"] == counts(servers.ours)[".execution_count"])
    assert counts(servers.ours) == counts(servers.real)


def test_every_model_has_statistics(servers):
    ours, real = (
        [
            (each["name"], each["version"])
            for each in send(server.port, Call("/v2/models/stats")).json["model_stats"]
        ]
        for server in servers
    )
    assert ours == real


@pytest.mark.parametrize("side", ["ours", "real"])
def test_a_full_queue(servers, side, tmp_path):
    port, gate = getattr(servers, side).port, tmp_path / "gate"
    with ThreadPoolExecutor(9) as pool:
        first = pool.submit(send, port, ask(str(gate)))
        wait_until(Path(f"{gate}.begun").exists)
        others = [pool.submit(send, port, ask()) for _ in range(8)]
        refused = wait(others, return_when=FIRST_COMPLETED).done
        gate.touch()
    assert {each.result().status for each in refused} == {503}
    assert {each.result().status for each in (first, *others)} == {200, 503}


@pytest.mark.parametrize("side", ["ours", "real"])
def test_a_queue_timeout(servers, side, tmp_path):
    server, gate = getattr(servers, side), tmp_path / "gate"
    with ThreadPoolExecutor(3) as pool:
        pool.submit(send, server.port, ask(str(gate)))
        wait_until(Path(f"{gate}.begun").exists)
        late = [pool.submit(send, server.port, ask(parameters={"timeout": 10_000})) for _ in range(2)]
        wait(late, timeout=1)  # Triton may notice only once the model is free
        gate.touch()
    assert 503 in [each.result().status for each in late]


def test_shared_memory(servers):
    key = f"/hotserve-test-{os.getpid()}"
    memory, base = Path(f"/dev/shm{key}"), "/v2/systemsharedmemory"
    window = {"shared_memory_region": "r", "shared_memory_byte_size": 16}
    shared_a = {"name": "a", "datatype": "INT32", "shape": [1, 4], "parameters": window}
    outputs = [v2.wanted("sum", **window, shared_memory_offset=16), v2.wanted("difference")]
    steps = [
        Call(f"{base}/region/r/register", {"key": key, "offset": 0, "byte_size": 48}),
        Call(f"{base}/region/r/register", {"key": key, "byte_size": 8}),
        Call(f"{base}/status"),
        Call(f"{base}/region/r/status"),
        v2.infer("addsub", shared_a, B, outputs=outputs),
        v2.infer("addsub", shared_a | {"parameters": window | {"shared_memory_offset": 40}}, B),
    ]
    message = v2.message(
        "addsub",
        {"b": np.ones((1, 4), "int32")},
        outputs=[
            {"name": "sum", "parameters": v2.parameters(**window, shared_memory_offset=32)},
            {"name": "difference"},
        ],
    )
    message.inputs.add(name="a", datatype="INT32", shape=[1, 4], parameters=v2.parameters(**window))
    too_small = v2.infer(
        "addsub", A, B, outputs=[v2.wanted("sum", **window | {"shared_memory_byte_size": 4})]
    )
    too_large = Call(f"{base}/region/large/register", {"key": key, "byte_size": 1 << 20})
    seen, refusals = [], []
    try:
        for server in servers:
            memory.write_bytes(np.arange(16, dtype="int32").tobytes())
            views = [http_view(send(server.port, step)) for step in steps]
            views += [call(server, "ModelInfer", message), memory.read_bytes()]
            refusals.append([send(server.port, step).status for step in (too_small, too_large)])
            views += [
                http_view(send(server.port, end)) for end in (Call(f"{base}/unregister", b""), steps[2])
            ]
            seen.append(views)
    finally:
        memory.unlink()
    assert seen[0] == seen[1]
    assert refusals == [[400, 400], [500, 500]]


def test_load_and_unload(tmp_path):
    write_addsub(tmp_path / "models", versions=[1])
    index, base = Call("/v2/repository/index", {}), "/v2/repository/models"
    flag = "--model-control-mode=explicit"
    seen, unknown = [], []
    with (
        TritonServer(tmp_path / "models", tmp_path, flag) as ours,
        RealTriton(tmp_path / "models", tmp_path / "log", flag) as real,
    ):
        for port in ours.wait_until_started().port, real.port:
            uses = [index, Call("/v2/models/addsub/ready"), v2.infer("addsub", A, B)]
            steps = [*uses, Call(f"{base}/addsub/load", b""), *uses, Call(f"{base}/nobody/unload", b"")]
            steps.append(Call(f"{base}/addsub/unload", {"parameters": {"unload_dependents": False}}))
            views = [http_view(send(port, step)) for step in steps]
            wait_until(lambda port=port: send(port, index).json[0]["state"] == "UNAVAILABLE")
            seen.append(views + [http_view(send(port, step)) for step in uses])
            unknown.append(send(port, Call(f"{base}/nobody/load", b"")).status)
    assert seen[0] == seen[1]
    assert unknown == [404, 500]
