"""Python models that call other models."""

import pytest

from tests.support.onnx_models import write_onnx
from tests.support.python_models import TENSORS, Caller, source, write_models
from tests.support.triton import TritonServer
from tests.triton import test_decoupled, test_python, test_sequences

_CALLS = """
def request_to(model, text, **options):
    inputs = [pb.Tensor("IN", np.array([[text]], object))]
    name = model.encode()  # as a model finds it in a string tensor
    return pb.InferenceRequest(model_name=name, inputs=inputs, requested_output_names=["OUT"], **options)

def read(response):
    if response.has_error():
        codes = ("INTERNAL", "NOT_FOUND", "INVALID_ARG", "UNAVAILABLE", "CANCELLED")
        code = next(name for name in codes if getattr(pb.TritonError, name) == response.error().code())
        return {"code": code, "message": response.error().message()}
    out = pb.get_output_tensor_by_name(response, "OUT")
    return out and json.loads(out.as_numpy().item())
"""
BOSS = source(
    """
    async def execute(self, requests):
        name, *arguments = word(requests[0]).split(" ", 2)
        return [say(await getattr(self, name)(*arguments))]

    async def call(self, model, text):
        return read(request_to(model, text).exec())

    async def stream(self, model, text):
        return [read(each) for each in request_to(model, text).exec(decoupled=True)]

    async def async_stream(self, model, text):
        return [read(each) for each in await request_to(model, text).async_exec(decoupled=True)]

    async def gather(self, model, texts):
        calls = [request_to(model, text).async_exec() for text in texts]
        return list(map(read, await asyncio.gather(*calls)))

    async def options(self, version):
        options = {"request_id": "inner", "timeout": 7000000, "parameters": {"k": 1}}
        return read(request_to("cases", "request", model_version=int(version), **options).exec())

    async def sequence(self):
        steps = [("1", 1), ("2", 0), ("3", 2)]
        requests = [request_to("direct", text, correlation_id=5, flags=flags) for text, flags in steps]
        return [read(request.exec()) for request in requests]

    async def cancel(self):
        responses = request_to("streams", "until_cancelled").exec(decoupled=True)
        first = read(next(responses))
        responses.cancel()
        return [first, *map(read, responses)]

    async def double(self, dtype):
        x = np.arange(300000).astype(dtype).reshape(2, -1)
        response = pb.InferenceRequest(
            model_name="double", inputs=[pb.Tensor("x", x)], requested_output_names=[]
        ).exec()
        if response.has_error():
            return read(response)
        y = response.output_tensors()[0].as_numpy()
        y -= x
        return bool((y == x).all())

    async def control(self, model):
        states = [pb.is_model_ready(model)]
        try:
            pb.load_model(model_name=model)
        except pb.TritonModelException as error:
            return str(error)
        states += [pb.is_model_ready(model, "1"), pb.is_model_ready(model, "2"), await self.call(model, "x")]
        pb.unload_model(model)
        while pb.is_model_ready(model):
            time.sleep(0.01)
        return states
    """,
    _CALLS,
)
MODELS = {
    "boss": (TENSORS, BOSS),
    "cases": test_python.MODELS["cases"],
    "picky": test_python.MODELS["picky"],
    "streams": test_decoupled.MODELS["streams"],
    "direct": test_sequences.MODELS["direct"],
}
SPARE = {"spare": (TENSORS, source("def execute(self, requests): return [say('spare')]"))}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("bls")
    repository = write_models(home / "models", MODELS | SPARE)
    write_onnx(repository / "double/1", "(float[N,M] x) => (float[N,M] y) { y = Add(x, x) }")
    loads = [f"--load-model={name}" for name in (*MODELS, "double")]
    with TritonServer(repository, home, "--model-control-mode=explicit", *loads) as server:
        server.wait_until_started()
        yield server


@pytest.fixture
def boss(server):
    return lambda order: Caller(server.grpc_port).ask("boss", order)


def test_a_call_carries_its_options(boss):
    assert boss("options 1")[:6] == ["inner", 0, 0, 7_000_000, {"k": 1}, ["OUT"]]
    assert [answer["total"] for answer in boss("sequence")] == [1, 3, 6]


def test_large_tensors_reach_a_tensor_model_and_come_back_writable(boss):
    assert boss("double float32") is True


def test_calls_that_are_awaited_together_share_a_batch(boss):
    assert boss("gather picky abcd") == [[word, 4] for word in "abcd"]


@pytest.mark.parametrize(
    ("order", "code", "reason"),
    [
        ("call absent x", "NOT_FOUND", "absent"),
        ("options 2", "NOT_FOUND", "cases"),
        ("double int32", "INVALID_ARG", "'x'"),
        ("call cases throw", "INTERNAL", "ValueError: no good"),
        ("call streams count 2", "INTERNAL", "decoupled=True"),
    ],
)
def test_a_failure_comes_back_inside_the_response(boss, order, code, reason):
    error = boss(order)
    assert (error["code"], reason in error["message"]) == (code, True), error


@pytest.mark.parametrize("how", ["stream", "async_stream"])
def test_an_iterator_gives_every_response(boss, how):
    assert boss(f"{how} streams count 3") == [0, 1, 2, None]
    assert boss(f"{how} streams count 0") == [None]
    assert boss(f"{how} streams stumble") == [{"code": "UNAVAILABLE", "message": "a hiccup"}, "recovered"]
    assert boss(f"{how} cases by_sender") == ["sent"]


def test_an_iterator_can_be_cancelled(server, boss):
    first, last = boss("cancel")
    assert (first, last["code"]) == ("begun", "CANCELLED")
    server.expect("saw the cancellation")


def test_a_model_loads_and_unloads_another(boss):
    assert boss("control spare") == [False, True, False, "spare"]
    assert "absent" in boss("control absent")
