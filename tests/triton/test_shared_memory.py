"""System shared memory, on a server whose two gateways must agree on it."""

import os
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http

from tests.support.triton import TritonServer
from tests.support.v2 import Call, given, infer, send, wanted
from tests.support.wire_models import write_addsub

BASE = "/v2/systemsharedmemory"
KEY = f"/hotserve-test-{os.getpid()}"
CONNECTIONS = 12  # enough to meet both gateways


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("shared")
    write_addsub(home / "models", versions=[1])
    with TritonServer(home / "models", home, "--allow-client-shm=true", "--gateways=2") as started:
        yield started.wait_until_started()
        assert " ERROR " not in started.log


@pytest.fixture
def memory(server):
    """Holds the integers 0 to 15, and is registered as `r` from the third on."""
    path = Path(f"/dev/shm{KEY}")
    path.write_bytes(np.arange(16, dtype="int32").tobytes())
    assert register(server, "r", key=KEY, offset=8, byte_size=48).status == 200
    yield path
    path.unlink(missing_ok=True)
    send(server.port, Call(f"{BASE}/unregister", b""))


def register(server, name: str, **fields):
    return send(server.port, Call(f"{BASE}/region/{name}/register", fields))


def window(offset: int = 0, size: int = 16) -> dict:
    return {"shared_memory_region": "r", "shared_memory_offset": offset, "shared_memory_byte_size": size}


def add_ten(server, source: dict, **fields):
    shared = {"name": "a", "datatype": "INT32", "shape": [1, 4], "parameters": source}
    return send(server.port, infer("addsub", shared, given("b", "INT32", [[10] * 4]), **fields))


@pytest.mark.parametrize("stock", [tritonclient.http, tritonclient.grpc])
def test_in_and_out(server, memory, stock):
    with stock.InferenceServerClient(
        server.http_url if stock is tritonclient.http else server.grpc_url
    ) as client:
        inputs = [
            stock.InferInput("a", [1, 4], "INT32").set_shared_memory("r", 16),
            stock.InferInput("b", [1, 4], "INT32").set_data_from_numpy(np.full((1, 4), 10, "int32")),
        ]
        outputs = [stock.InferRequestedOutput("sum"), stock.InferRequestedOutput("difference")]
        outputs[0].set_shared_memory("r", 32, 16)
        assert client.infer("addsub", inputs, outputs=outputs).as_numpy("difference").tolist() == [
            [-8, -7, -6, -5]
        ]
    assert np.fromfile(memory, "int32").tolist() == [*range(6), 12, 13, 14, 15, *range(10, 16)]


def test_every_gateway_knows_a_change_at_once(server, memory):
    listed = [{"name": "r", "key": KEY, "offset": 8, "byte_size": 48}]
    assert all(send(server.port, Call(f"{BASE}/status")).json == listed for _ in range(CONNECTIONS))
    send(server.port, Call(f"{BASE}/region/r/unregister", b""))
    assert {add_ten(server, window()).status for _ in range(CONNECTIONS)} == {404}


def test_a_region_outlives_its_name(server, memory):
    memory.unlink()
    memory.write_bytes(bytes(64))
    assert all(add_ten(server, window()).data("sum") == [12, 13, 14, 15] for _ in range(CONNECTIONS))


def test_a_region_that_shrinks_fails_only_its_requests(server, memory):
    os.truncate(memory, 24)
    assert "has shrunk" in add_ten(server, window(4)).json["error"]
    assert "has shrunk" in add_ten(server, window(), outputs=[wanted("sum", **window(16))]).json["error"]
    assert memory.stat().st_size == 24
    assert add_ten(server, window()).status == 200


def test_nothing_outside_a_window_is_touched(server, memory):
    before = memory.read_bytes()
    for source, target in [
        (window(36), window()),
        (window(-4), window()),
        (window(), window(36)),
        (window(), window(0, 12)),
    ]:
        assert add_ten(server, source, outputs=[wanted("sum", **target)]).status == 400
    assert memory.read_bytes() == before


def test_registrations_that_are_refused(server, memory, tmp_path):
    (tmp_path / "file").write_bytes(bytes(8))
    link = Path(f"{memory}-link")
    link.symlink_to(tmp_path / "file")
    try:
        for key, size, words in [
            (KEY, 65, "has 64"),
            (KEY, -1, "byte_size"),
            (f"{KEY}-none", 1, "No such file"),
            (f"/../..{tmp_path}/file", 1, "not a shared memory key"),
            (f"{KEY}-link", 1, "symbolic links"),
        ]:
            reply = register(server, "other", key=key, byte_size=size)
            assert reply.status == 400 and words in reply.json["error"]
    finally:
        link.unlink()
    assert "already registered" in register(server, "r", key=KEY, byte_size=1).json["error"]
