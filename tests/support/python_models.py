"""Python models for Triton that take a word and answer with JSON, and a stock client for them."""

import json
import queue
import textwrap
from pathlib import Path

import numpy as np
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from tests.support.program import PATIENCE

TENSORS = """
backend: "python"
max_batch_size: 4
input { name: "IN" data_type: TYPE_STRING dims: 1 }
output { name: "OUT" data_type: TYPE_STRING dims: 1 }
"""
DECOUPLED = "model_transaction_policy { decoupled: true }\n"
# Only a full batch goes.
BATCHES = "dynamic_batching { max_queue_delay_microseconds: 60000000 }\n"

_PRELUDE = """\
import asyncio, json, os, sys, threading, time
import numpy as np
import triton_python_backend_utils as pb

FINAL = pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL

def value(request, name):
    return pb.get_input_tensor_by_name(request, name).as_numpy()

def word(request):
    return value(request, "IN").item().decode()

def say(answer, *more, **options):
    out = pb.Tensor("OUT", np.array([[json.dumps(answer)]], object))
    return pb.InferenceResponse([out, *more], **options)

def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.005)

"""


def parameter(key: str, value: object) -> str:
    return f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'


def source(methods: str, before: str = "") -> str:
    body = textwrap.indent(textwrap.dedent(methods), "    ")
    return f"{_PRELUDE}{textwrap.dedent(before)}\nclass TritonPythonModel:\n{body}"


def add_version(model: Path, version: int, code: str, files: dict[str, str] | None = None) -> None:
    """Appears whole."""
    staging = model.parent.parent / f"staging-{model.name}"
    for name, text in {"model.py": code, **(files or {})}.items():
        (staging / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).write_text(text)
    model.mkdir(parents=True, exist_ok=True)
    staging.rename(model / str(version))


def write_models(repository: Path, models: dict[str, tuple]) -> Path:
    """Each is its config, its code, and perhaps more files of its version."""
    for name, (config, *version) in models.items():
        add_version(repository / name, 1, *version)
        if config:
            (repository / name / "config.pbtxt").write_text(config)
    return repository


def _inputs(word: str) -> list:
    return [grpcclient.InferInput("IN", [1, 1], "BYTES").set_data_from_numpy(np.array([[word]], object))]


def _outcome(result, error):
    if error is not None:
        return error
    out = result.as_numpy("OUT")
    return None if out is None else json.loads(out.item()) if out.dtype.hasobject else out.item()


class Caller:
    def __init__(self, grpc_port: int) -> None:
        self.port = grpc_port
        self.client = grpcclient.InferenceServerClient(f"127.0.0.1:{grpc_port}")

    def infer(self, model: str, word: str = "", **options):
        return self.client.infer(model, _inputs(word), client_timeout=PATIENCE, **options)

    def ask(self, model: str, word: str = "", **options):
        """The model's answer, or the client's exception."""
        try:
            return _outcome(self.infer(model, word, **options), None)
        except InferenceServerException as error:
            return error

    def start(self, model: str, word: str = "", **options):
        """Returns a function that waits for the outcome, and has `cancel`."""
        box = queue.SimpleQueue()
        call = self.client.async_infer(
            model, _inputs(word), lambda result, error: box.put(_outcome(result, error)), **options
        )

        def outcome():
            return box.get(timeout=PATIENCE)

        outcome.cancel = call.cancel
        return outcome

    def together(self, model: str, *words: str) -> list:
        return [outcome() for outcome in [self.start(model, word) for word in words]]


class Stream(Caller):
    def __enter__(self):
        self._box = queue.SimpleQueue()
        self.client.start_stream(lambda result, error: self._box.put((result, error)))
        return self

    def __exit__(self, *_) -> None:
        self.client.stop_stream(cancel_requests=True)
        self.client.close()

    def send(self, model: str, word: str = "", **options) -> None:
        self.client.async_stream_infer(model, _inputs(word), enable_empty_final_response=True, **options)

    def receive(self):
        """An outcome, and whether it says that it is the last."""
        result, error = self._box.get(timeout=PATIENCE)
        is_final = error is None and result.get_response().parameters["triton_final_response"].bool_param
        return _outcome(result, error), is_final

    def replies(self, model: str, word: str = "", **options) -> list:
        """Up to the last, or an error."""
        self.send(model, word, **options)
        outcomes = []
        while True:
            outcome, is_final = self.receive()
            outcomes.append(outcome)
            if is_final or isinstance(outcome, Exception):
                return outcomes


def failure(outcome) -> tuple[str, str]:
    assert isinstance(outcome, InferenceServerException), outcome
    return (outcome.status() or "").removeprefix("StatusCode."), outcome.message()
