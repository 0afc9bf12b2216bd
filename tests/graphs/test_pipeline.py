"""The Python Pipeline, through scripts as users write them."""

import io
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from serving.pipeline import PipelineClient
from serving.pipeline import pipeline_service_pb2 as pb
from tests.support.clients import Load
from tests.support.pipeline import SCRIPTS, PipelineServer, release_prices, start_shop, write_pricer
from tests.support.program import PATIENCE, environment
from tests.support.server import free_port, wait_until

ONES = {"left": "113.0", "right": "213.0"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("我的 shop")


@pytest.fixture(scope="module")
def shop(home):
    with start_shop(home) as server:
        server.version = server.next_live()
        yield server


@pytest.fixture(scope="module")
def client(shop):
    client = PipelineClient()
    client.connect([f"127.0.0.1:{shop.rpc_port}", f"127.0.0.1:{shop.port}"])
    yield client
    client.close()


def pairs(response) -> dict:
    assert (response.err_no, response.err_msg) == (0, "")
    return dict(zip(response.key, response.value, strict=True))


def call(shop, body: bytes):
    with grpc.insecure_channel(f"127.0.0.1:{shop.rpc_port}") as channel:
        method = channel.unary_unary("/baidu.paddle_serving.pipeline_serving.PipelineService/inference")
        return pb.Response.FromString(method(body, timeout=PATIENCE))


def test_an_http_reply_has_every_field_and_names_its_release(shop):
    reply = shop.post({"key": ["x"], "value": ["1"], "unknown": 1}, "/shop/anything")
    assert reply.json() == {
        "err_no": 0,
        "err_msg": "",
        "key": [*ONES],
        "value": [*ONES.values()],
        "tensors": [],
    }
    assert reply.headers["x-model-version"] == shop.version


def test_settings_without_effect_are_reported(shop):
    assert "no effect here: worker_num\n" in shop.log


def test_branches_run_at_once(shop):
    assert shop.ask(x="1", do="meet") == ONES


@pytest.mark.parametrize(
    ("do", "expected"),
    [
        ("skip", {"left": "-1.0", "right": "-1.0"}),
        ("list", {"left": "126.0", "right": "226.0"}),
        ("arrays", {"left": "array([[113.]], dtype=float32)", "right": "array([[213.]], dtype=float32)"}),
        ("refuse", {"err_no": 77, "err_msg": "we are closed"}),
        ("hang once", ONES),
    ],
)
def test_what_hooks_can_ask_for(shop, do, expected):
    assert shop.ask(x="1", do=do) == expected


@pytest.mark.parametrize(
    ("do", "number", "words"),
    [
        ("raise", 10000, "in step 'first': KeyError: 'no such thing'"),
        ("narrow", 10000, "shape [1, 5]"),
        ("misname", 5000, "the model takes 'x'"),
        ("mixed", 7000, "all strings or all arrays"),
        ("hang", 6000, "in step 'right': process took over 1000 ms in 2 attempt(s)"),
    ],
)
def test_a_failure_has_its_number_and_fails_one_request(shop, do, number, words):
    failure = shop.ask(x="1", do=do)
    assert failure["err_no"] == number and words in failure["err_msg"]
    assert shop.ask(x="1") == ONES


def test_bad_requests(shop):
    for body in (b"{", b"[]", b'{"key": ["x"], "value": [1]}', b'{"tensors": 3}', b'{"key": "x"}'):
        reply = shop.post(body)
        assert (reply.status_code, reply.json()["code"]) == (400, 3), body
    assert shop.post({}, "/shop").status_code == 404
    assert shop.post({}, "/other/prediction").json()["err_no"] == 3002
    assert shop.post({"key": ["x"]}).json()["err_no"] == 8000
    assert call(shop, pb.Request(name="other").SerializeToString()).err_no == 3002


@pytest.mark.parametrize("as_npy", [False, True])
def test_tensors_over_grpc(client, as_npy):
    options = {"pack_tensor_format": True, "use_tensor_bytes": as_npy}
    assert pairs(client.predict({"x": np.ones((1, 13), "float16")}, **options)) == ONES
    feed = {"do": "echo", "ids": np.array([4, 5], "int8"), "ids.lod": [0, 1, 2]}
    echoed = pairs(client.predict(feed, asyn=True, log_id=7, **options).result())
    assert echoed == {"echo": repr(feed | {"ids.lod": np.int32([0, 1, 2])}), "ids": "7 as at the start"}


def test_tensors_over_http(shop):
    tensor = {"name": "x", "elem_type": 1, "shape": [1, 13], "float_data": [1] * 13}
    assert shop.post({"tensors": [tensor]}).json()["value"] == [*ONES.values()]


def test_nothing_that_a_client_sends_is_unpickled(shop, home):
    class Marker:
        def __reduce__(self):
            return open, (str(home / "unpickled"), "w")

    np.save(file := io.BytesIO(), np.array([Marker()]))
    request = pb.Request(tensors=[pb.Tensor(name="op 0 first", elem_type=13, byte_data=file.getvalue())])
    response = call(shop, request.SerializeToString())
    assert response.err_no == 8000 and "allow_pickle=False" in response.err_msg
    assert shop.post(pickle.dumps(Marker())).status_code == 400
    assert not (home / "unpickled").exists()


def test_a_replacement_worker_runs_the_code_that_the_server_started_with(shop, home):
    (home / "wording.py").write_text("GREETING = 'edited'")
    (home / "shop.py").write_text("half-written (")
    (home / "config.yml").unlink()
    assert "in step 'first': the worker died" in shop.ask(do="die")["err_msg"]
    assert shop.ask(do="echo")["ids"] == "0 as at the start"


def test_its_models_swap_as_one_under_load_and_the_ops_keep_their_workers(shop, client, home):
    seen, ops = set(), shop.pids("shop.left")

    def step(_, number):
        x = number % 7
        prices = shop.ask(x=str(x)) if number % 2 else pairs(client.predict({"x": str(x)}))
        seen.add((float(prices["left"]) - 13 * x - 100, float(prices["right"]) - 13 * x - 200))

    with Load(shop.port, step, clients=6, transports=["proto"]) as load:
        for number in (1, 2):
            release_prices(home, number)
            wait_until(lambda number=number: (number, number) in seen or load.failures)
    assert load.failures == []
    assert seen == {(0, 0), (1, 1), (2, 2)}
    assert len(ops) == 2 and shop.pids("shop.left") == ops


def test_custom_ends_a_batching_op_and_a_remote_model(serve, tmp_path):
    remote = serve(write_pricer(tmp_path / "far", 200), "--engine", "onnxruntime", wait=False)
    write_pricer(tmp_path / "near", 100)
    ops = {
        "near": {"local_service_conf": {"model_config": "near", "engine": "onnxruntime"}},
        "far": {"server_endpoints": [f"127.0.0.1:{remote.port}"], "client_config": "far.prototxt"},
    }
    (tmp_path / "far.prototxt").write_text('feed_var { name: "x" alias_name: "x" feed_type: 1 shape: 13 }')
    with PipelineServer(SCRIPTS / "ends.py", tmp_path, {"op": ops}) as server, ThreadPoolExecutor() as pool:
        remote.next_live()
        server.next_live()
        one, two = pool.map(lambda values: server.ask(**values), [{"a": "1"}, {"a": "2", "b": "3"}])
        (reader,) = server.pids("pipeline.@DAGExecutor")
        assert one == {"cost": "113.0", "reader": f"{reader}.0", "rows": "3.0", "price": "213.0"}
        assert (two["cost"], two["price"], two["rows"]) == ("126.0 139.0", "226.0 239.0", "3.0 3.0")
        failures = pool.map(lambda word: server.ask(a=word), ["one", "two"])
        assert list(failures) == [{"err_no": 60, "err_msg": "sorry: 8000"}] * 2


@pytest.mark.parametrize(
    ("ops", "config", "words"),
    [
        ("a = Op('a', [read]); b = Op('b', [a]); a.set_input_ops([b])", {}, "the ops form a cycle"),
        ("b = Op('b', [Op('b', [read])])", {}, "two ops are called 'b'"),
        ("b = Op('b', [read])", {"b": {"concurrency": "many"}}, "op.b.concurrency"),
        ("b = Op('b', [read])", {"b": {"local_service_conf": {"model_config": "gone"}}}, "gone, for op 'b'"),
        ("b = Op('b', [read]); b.init_op = lambda: 1 / 0", {}, "cannot serve op 'b': ZeroDivisionError"),
    ],
)
def test_a_pipeline_that_cannot_run_says_why_and_exits(tmp_path, ops, config, words):
    config = {"host": "127.0.0.1", "http_port": free_port(), "op": config}
    (tmp_path / "broken.py").write_text(
        f"from serving.pipeline import *\nread = RequestOp()\n{ops}\nserver = PipelineServer()\n"
        f"server.set_response_op(ResponseOp([b]))\nserver.prepare_server(yml_dict={config})\nserver.run_server()"
    )
    done = subprocess.run(
        [sys.executable, "broken.py"],
        cwd=tmp_path,
        env=environment({"XDG_STATE_HOME": str(tmp_path)}),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 1 and words in done.stderr
