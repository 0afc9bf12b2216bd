"""The same Python models on Triton and on hotserve, asked the same things."""

import json

import pytest

from tests.compat.triton.peer import RealTriton
from tests.support.python_models import Caller, Stream, failure, write_models
from tests.support.triton import TritonServer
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


@pytest.mark.parametrize("model", ["direct", "oldest"])
def test_steps_of_sequences(ports, model):
    steps = [
        (1, 1, "start"),
        (2, 10, "start"),
        (1, 2, ""),
        (2, 20, ""),
        (2, 30, "end"),
        (1, 3, "end"),
        (1, 4, ""),
    ]
    _compare(ports, lambda port: [test_sequences.stepper(port)(model, *step) for step in steps])
