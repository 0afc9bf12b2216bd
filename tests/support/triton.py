"""A real server in Triton's dialect, and the models that it serves."""

import http.client
import json
import textwrap
from pathlib import Path

import numpy as np
from tritonclient.http import InferenceServerClient, InferInput
from tritonclient.utils import np_to_triton_dtype

from tests.support.onnx_models import write_onnx
from tests.support.program import PATIENCE
from tests.support.server import AnyServer, free_port


class TritonServer(AnyServer):
    """`port` is HTTP's. `http_url` and `grpc_url` are as tritonclient wants them."""

    def __init__(self, repository: Path, home: Path, *flags, port: int | None = None, **options):
        port, self.grpc_port, self.metrics_port = port or free_port(), free_port(), free_port()
        self.http_url, self.grpc_url = f"127.0.0.1:{port}", f"127.0.0.1:{self.grpc_port}"
        flags = [
            *("triton", f"--model-repository={repository}", "--http-address=127.0.0.1"),
            *("--grpc-address=127.0.0.1", f"--http-port={port}", f"--grpc-port={self.grpc_port}"),
            *(f"--metrics-port={self.metrics_port}", "--device=cpu", *flags),
        ]
        super().__init__("serving.cli", flags, home, port, **options)

    def wait_until_started(self) -> "TritonServer":
        """Every first model has loaded or failed, and the ports answer."""
        self.expect("Started HTTPService")
        return self

    def call(self, method: str, path: str, body=None, headers=None) -> tuple[int, object]:
        """The status, and the reply's JSON if it has any. A body that is not bytes is sent as JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            sent = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
            connection.request(method, path, sent, headers or {})
            reply = connection.getresponse()
            content = reply.read()
        finally:
            connection.close()
        is_json = content and "json" in reply.headers.get("content-type", "")
        return reply.status, json.loads(content) if is_json else content


def write_model(repository: Path, name: str, config: str | None, files: dict | None = None) -> Path:
    """`files` maps paths inside the model's folder to text, which is dedented, or to bytes."""
    folder = repository / name
    folder.mkdir(parents=True, exist_ok=True)
    for member, content in {**(files or {}), **({} if config is None else {"config.pbtxt": config})}.items():
        (folder / member).parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        (folder / member).write_bytes(data)
    return folder


def write_python_model(repository: Path, name: str, config: str | None, code: str, version: int = 1) -> Path:
    return write_model(repository, name, config, {f"{version}/model.py": code})


def write_onnx_model(
    repository: Path, name: str, graph: str, config: str | None = None, version: int = 1, weights=None
) -> Path:
    """`graph` is in ONNX's text syntax."""
    write_onnx(repository / name / str(version), graph, weights)
    return write_model(repository, name, config)


def adder(amount: float) -> str:
    """A graph: y = x + amount, for x of shape [N, 2]."""
    return f"""(float[N,2] x) => (float[N,2] y) {{
        amount = Constant<value = float[1] {{{amount}}}>()
        y = Add(x, amount)
    }}"""


def infer(server: TritonServer, model: str, version: str = "", options=None, **arrays: np.ndarray):
    """Through the stock HTTP client. Returns the version that answered, and the outputs by name."""
    inputs = [
        InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]
    with InferenceServerClient(server.http_url, network_timeout=PATIENCE) as client:
        result = client.infer(model, inputs, version, **(options or {}))
    reply = result.get_response()
    return reply["model_version"], {own["name"]: result.as_numpy(own["name"]) for own in reply["outputs"]}


def states(server: TritonServer, model: str) -> dict[str, str]:
    """From the repository index, by version. A reason follows its state."""
    _, entries = server.call("POST", "/v2/repository/index")
    return {
        entry.get("version", ""): ": ".join(filter(None, (entry.get("state"), entry.get("reason"))))
        for entry in entries
        if entry["name"] == model
    }
