"""A repository of Python models that exercise the v2 protocol. The real Triton serves it too."""

import textwrap
from pathlib import Path

ECHOED = (
    *("BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"),
    *("FP16", "FP32", "FP64", "BYTES"),
)

_FRAME = """\
import json, os, time
import numpy as np
import triton_python_backend_utils as pb

def reply(**arrays):
    return pb.InferenceResponse([pb.Tensor(name, array) for name, array in arrays.items()])

class TritonPythonModel:
    def initialize(self, args):
        self.version, self.totals = int(args["model_version"]), {{}}

    def execute(self, requests):
        replies = [self.one(each, {{t.name(): t.as_numpy() for t in each.inputs()}}) for each in requests]
        return None if replies[0] is None else replies

    def one(self, request, given):
{}
"""


def tensor(side: str, name: str, datatype: str, dims: str, more: str = "") -> str:
    data_type = "TYPE_" + datatype.replace("BYTES", "STRING")
    return f'{side} {{ name: "{name}" data_type: {data_type} dims: [{dims}] {more} }}\n'


def write_model(repository: Path, name: str, config: str, body: str, versions=(1,)) -> Path:
    """`body` answers one `request`, whose arrays are in `given`."""
    for version in versions:
        (repository / name / str(version)).mkdir(parents=True)
        code = _FRAME.format(textwrap.indent(textwrap.dedent(body).strip(), " " * 8))
        (repository / name / str(version) / "model.py").write_text(code)
    config = f'backend: "python"\ninstance_group {{ kind: KIND_CPU }}\n{config}'
    (repository / name / "config.pbtxt").write_text(config)
    return repository / name


def write_addsub(repository: Path, name: str = "addsub", versions=(1, 2)) -> Path:
    """Version 2 adds 100 to the sum."""
    config = "max_batch_size: 8\nversion_policy { all {} }\n"
    config += "".join(tensor("input", name, "INT32", "4") for name in ("a", "b"))
    config += "".join(tensor("output", name, "INT32", "4") for name in ("sum", "difference"))
    body = """
        a, b = given["a"], given["b"]
        return reply(sum=a + b + 100 * (self.version - 1), difference=a - b)
    """
    return write_model(repository, name, config, body, versions)


_INFO = """
    ask = given["ask"][0, 0].decode()
    if ask == "raise":
        raise ValueError("the model broke")
    if ask.isupper():
        return pb.InferenceResponse(error=pb.TritonError("the model refused", getattr(pb.TritonError, ask)))
    if ask.startswith("/"):  # says that it has begun, and waits to be let go
        open(ask + ".begun", "w").close()
        while not os.path.exists(ask):
            time.sleep(0.005)
    seen = {"id": request.request_id(), "parameters": json.loads(request.parameters())}
    return reply(seen=np.array([[json.dumps(seen, sort_keys=True)]], object))
"""
# A negative value is sent as an error. The final flag comes alone, unless the last value is 99.
_REPEAT = """
    sender, values = request.get_response_sender(), given["values"].tolist()
    for value in values:
        error = pb.TritonError(f"{value} is negative", pb.TritonError.INVALID_ARG)
        response = pb.InferenceResponse(error=error) if value < 0 else reply(value=np.int32([value]))
        sender.send(response, pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL if value == 99 else 0)
    if values[-1:] != [99]:
        sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""
_TOTAL = """
    key = request.correlation_id()
    self.totals[key] = given["value"] + (0 if request.flags() & 1 else self.totals[key])
    return reply(total=self.totals[key])
"""


def write_repository(repository: Path) -> Path:
    write_addsub(repository)
    config = "".join(
        tensor("input", kind, kind, "-1", "optional: true") + tensor("output", f"{kind}_", kind, "-1")
        for kind in ECHOED
    )
    write_model(repository, "echo", config, 'return reply(**{name + "_": given[name] for name in given})')
    config = "max_batch_size: 4\n" + tensor("input", "x", "FP32", "-1")
    config += tensor("output", "y", "FP32", "-1", 'label_filename: "labels.txt"')
    scores = write_model(repository, "scores", config, 'return reply(y=given["x"])')
    (scores / "labels.txt").write_text("cat\n狗\nsea lion\n")
    config = (
        "max_batch_size: 1\n" + tensor("input", "ask", "BYTES", "1") + tensor("output", "seen", "BYTES", "1")
    )
    policy = "max_queue_size: 2 default_timeout_microseconds: 100000000 allow_timeout_override: true"
    config += f"dynamic_batching {{ default_queue_policy {{ {policy} }} }}"
    write_model(repository, "info", config, _INFO)
    config = tensor("input", "values", "INT32", "-1") + tensor("output", "value", "INT32", "1")
    write_model(repository, "repeat", config + "model_transaction_policy { decoupled: true }", _REPEAT)
    config = tensor("input", "value", "INT32", "1") + tensor("output", "total", "INT32", "1")
    config += (
        "sequence_batching { max_sequence_idle_microseconds: 60000000 oldest { max_candidate_sequences: 8 } }"
    )
    write_model(repository, "total", "max_batch_size: 1\n" + config, _TOTAL)
    return repository
