"""The same Python models on Triton and on hotserve, asked the same things."""

import io
import json
import sys

import pytest

from tests.compat.triton.peer import ROOT, RealTriton
from tests.support.python_models import TENSORS, Caller, Stream, failure, parameter, source, write_models
from tests.support.triton import TritonServer, write_model
from tests.triton import test_bls, test_decoupled, test_python, test_sequences

_MODELS = test_python.MODELS | test_decoupled.MODELS | test_sequences.MODELS | test_bls.MODELS
_CODES = ("UNKNOWN", "INTERNAL", "NOT_FOUND", "INVALID_ARG", "UNAVAILABLE", "UNSUPPORTED", "ALREADY_EXISTS")


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    home = tmp_path_factory.mktemp("python")
    repository = write_models(home / "models", _MODELS)
    with RealTriton(repository, home / "triton.log") as real, TritonServer(repository, home) as ours:
        ours.wait_until_started()
        yield real.grpc_port, ours.grpc_port


def _plain(outcome):
    """Without what must differ: the wording of errors, and process ids."""
    if isinstance(outcome, Exception):
        return failure(outcome)[0]
    if isinstance(outcome, list | tuple):
        return [_plain(each) for each in outcome]
    if isinstance(outcome, dict):
        return {key: _plain(value) for key, value in outcome.items() if key not in ("pid", "message")}
    return outcome


def _compare(ports, observe) -> None:
    real, ours = (_plain(observe(port)) for port in ports)
    assert ours == real


@pytest.mark.parametrize(
    "word",
    ["imports", "request", "helpers", "by_sender", "later", "throw", "too_many", "no_list", "no_response"],
)
def test_answers(ports, word):
    _compare(ports, lambda port: Caller(port).ask("cases", word))


def test_what_a_request_shows(ports):
    options = {"request_id": "r", "sequence_id": "s", "sequence_end": True, "parameters": {"k": "中", "n": 2}}
    _compare(ports, lambda port: Caller(port).ask("cases", "request", timeout=5_000_000, **options))


def test_what_initialize_is_told(ports):
    def observe(port):
        args = Caller(port).ask("cases", "arguments")
        in_repository = args["model_dir"].removeprefix(args["model_repository"])
        same = {"model_config": json.loads(args["model_config"]), "model_dir": in_repository}
        return args | same | {"model_repository": args["model_repository"].split("/")[-1], "cwd": ""}

    _compare(ports, observe)


def test_a_completed_config(ports):
    _compare(ports, lambda port: Caller(port).ask("completed"))


@pytest.mark.parametrize("word", ["unchecked", "dlpack"])
def test_tensors(ports, word):
    def observe(port):
        result = Caller(port).infer("cases", word)
        outputs = sorted((each.name, each.datatype, *each.shape) for each in result.get_response().outputs)
        return outputs, result.as_numpy("EXTRA").tolist()

    _compare(ports, observe)


def test_error_codes(ports):
    _compare(
        ports, lambda port: [Caller(port).ask("cases", "refuse", parameters={"code": c}) for c in _CODES]
    )


def test_batches(ports):
    batches = (["a", "b", "c", "d"], ["a", "bad", "c", "d"])
    _compare(ports, lambda port: [Caller(port).together("picky", *words) for words in batches])


@pytest.mark.parametrize(
    ("model", "word"),
    [
        ("streams", word)
        for word in ("count 0", "count 3", "from_thread", "final_with_response", "reuse", "throw")
    ]
    + [("countdown", "3")],
)
def test_streams(ports, model, word):
    def observe(port):
        with Stream(port) as stream:
            return stream.replies(model, word)

    _compare(ports, observe)


@pytest.mark.parametrize(
    "order",
    [
        *("options 1", "sequence", "gather picky abcd", "call cases throw", "call streams count 2"),
        *("stream streams count 3", "stream streams count 0", "async_stream streams count 2"),
        *("stream streams final_with_response", "stream cases by_sender"),
    ],
)
def test_calls_between_models(ports, order):
    _compare(ports, lambda port: Caller(port).ask("boss", order))


def test_steps_of_sequences(ports):
    steps = [(1, 1, "start"), (2, 10, "start"), (1, 2, ""), (2, 20, "end"), (1, 3, "end"), (1, 4, "")]
    _compare(ports, lambda port: [test_sequences.stepper(port)("direct", *step) for step in steps])


def test_the_first_state_of_a_sequence(ports):
    """Triton's Python backend does not carry it any further."""
    _compare(ports, lambda port: test_sequences.stepper(port)("oldest", 1, 7, "start end"))


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the environment is for Python 3.11")
def test_a_conda_environment_with_numpy_1(tmp_path):
    code = source(
        "def execute(self, requests): return [say([np.__version__, onnxruntime.__version__])]",
        "import onnxruntime",
    )
    config = TENSORS + parameter("EXECUTION_ENV_PATH", ROOT / "python")
    with TritonServer(write_models(tmp_path / "models", {"own": (config, code)}), tmp_path) as server:
        assert Caller(server.wait_until_started().grpc_port).ask("own") == ["1.26.4", "1.20.1"]


def test_a_torchscript_model_gets_its_controls_and_state_by_position(tmp_path):
    torch = pytest.importorskip("torch")

    class Total(torch.nn.Module):
        def forward(self, x, end, total):
            return [total + x + end, total + x]

    config = """
        backend: "pytorch" max_batch_size: 2
        input { name: "X__0" data_type: TYPE_FP32 dims: 1 }
        output { name: "Y__0" data_type: TYPE_FP32 dims: 1 }
        sequence_batching {
          max_sequence_idle_microseconds: 600000000
          control_input { name: "END__1" control { kind: CONTROL_SEQUENCE_END fp32_false_true: [0, 100] } }
          state { input_name: "TOTAL__2" output_name: "NEXT__1" data_type: TYPE_FP32 dims: 1 }
        }
    """
    saved = io.BytesIO()
    torch.jit.save(torch.jit.script(Total()), saved)
    write_model(tmp_path / "models", "total", config, {"1/model.pt": saved.getvalue()})
    with TritonServer(tmp_path / "models", tmp_path) as server:
        server.wait_until_started()
        answers = []
        for number in (1, 2, 3):
            for key in (1, 2):
                body = {
                    "inputs": [{"name": "X__0", "datatype": "FP32", "shape": [1, 1], "data": [number * key]}],
                    "parameters": {
                        "sequence_id": key,
                        "sequence_start": number == 1,
                        "sequence_end": number == 3,
                    },
                }
                status, reply = server.call("POST", "/v2/models/total/infer", body)
                assert status == 200, reply
                answers += reply["outputs"][0]["data"]
    assert answers == [1, 2, 3, 6, 106, 112]
