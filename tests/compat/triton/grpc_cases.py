"""gRPC calls whose replies are compared."""

import numpy as np
from tritonclient.grpc import service_pb2 as pb

from tests.compat.triton.http_cases import MODEL_ERRORS, MODELS
from tests.support.v2 import message, parameters

_ONES = np.ones((1, 4), "int32")
_CONTENTS = {
    "BOOL": ("bool_contents", [True, False]),
    "INT8": ("int_contents", [-128, 127]),
    "INT16": ("int_contents", [-300, 300]),
    "INT32": ("int_contents", [-(2**31), 7]),
    "INT64": ("int64_contents", [-(2**63), 7]),
    "UINT8": ("uint_contents", [0, 255]),
    "UINT16": ("uint_contents", [0, 65535]),
    "UINT32": ("uint_contents", [0, 2**32 - 1]),
    "UINT64": ("uint64_contents", [0, 2**64 - 1]),
    "FP32": ("fp32_contents", [0.1, float("inf")]),
    "FP64": ("fp64_contents", [0.1, 1e300]),
    "BYTES": ("bytes_contents", [b"\xff", b""]),
}


def addsub(a=_ONES, **fields):
    return message("addsub", {"a": a, "b": 3 * _ONES}, **fields)


def ask(text: str, **fields):
    return message("info", {"ask": np.array([[text.encode()]], object)}, **fields)


def repeat(*values: int, **options):
    return message("repeat", {"values": np.array(values, "int32")}, id="r", parameters=parameters(**options))


def step(value: int, **options):
    return message("total", {"value": np.array([[value]], "int32")}, parameters=parameters(**options))


def typed(kind: str, field: str, values: list, size: int = 2, **fields):
    tensor = {"name": kind, "datatype": kind, "shape": [size], "contents": {field: values}}
    return pb.ModelInferRequest(model_name="echo", inputs=[tensor], **fields)


_INFERENCES = {
    "raw": addsub(id="编号"),
    "chosen version": addsub(model_version="1"),
    "one output": addsub(outputs=[{"name": "difference"}]),
    "large": message("echo", {"FP32": np.arange(100_000, dtype="float32"), "INT8": np.zeros(0, "int8")}),
    "half floats": message("echo", {"FP16": np.array([0.5], "float16")}),
    **{f"typed {kind}": typed(kind, *contents) for kind, contents in _CONTENTS.items()},
    "typed and raw": typed("FP32", "fp32_contents", [1, 2], raw_input_contents=[bytes(8)]),
    "typed in the wrong field": typed("FP32", "int_contents", [1, 2]),
    "typed and too short": typed("FP32", "fp32_contents", [1]),
    "typed half floats": typed("FP16", "fp32_contents", [1, 2]),
    "classes": message(
        "scores",
        {"x": np.array([[0.1, 0.7, 0.2, 0.9]], "float32")},
        outputs=[{"name": "y", "parameters": parameters(classification=3)}],
    ),
    "parameters": ask("", id="7", parameters=parameters(a=1, b="二", c=True, priority=1, timeout=10**8)),
    "reserved parameter": ask("", parameters=parameters(triton_x=1)),
    "sequence": step(4, sequence_id=11, sequence_start=True, sequence_end=True),
    "sequence without id": step(4),
    "wrong shape": addsub(np.ones((1, 3), "int32")),
    "wrong datatype": addsub(np.ones((1, 4), "float32")),
    "unknown output": addsub(outputs=[{"name": "product"}]),
    "unknown model": message("nobody", {}),
    "unknown version": addsub(model_version="3"),
    "version in words": addsub(model_version="one"),
    "decoupled model": repeat(1),
    "exception": ask("raise"),
    **{f"model's {code}": ask(code) for code in MODEL_ERRORS},
}
CALLS = {
    "live": ("ServerLive", pb.ServerLiveRequest()),
    "ready": ("ServerReady", pb.ServerReadyRequest()),
    **{
        f"{method} of {name} {version}": (method, getattr(pb, f"{method}Request")(name=name, version=version))
        for method in ("ModelReady", "ModelMetadata", "ModelConfig")
        for name, version in [*((name, "") for name in (*MODELS, "nobody")), ("addsub", "1"), ("addsub", "3")]
    },
    "statistics of an unknown model": ("ModelStatistics", pb.ModelStatisticsRequest(name="nobody")),
    "index": ("RepositoryIndex", pb.RepositoryIndexRequest()),
    "index of a named repository": ("RepositoryIndex", pb.RepositoryIndexRequest(repository_name="other")),
    "load in mode none": ("RepositoryModelLoad", pb.RepositoryModelLoadRequest(model_name="addsub")),
    "unload in mode none": ("RepositoryModelUnload", pb.RepositoryModelUnloadRequest(model_name="addsub")),
    "regions": ("SystemSharedMemoryStatus", pb.SystemSharedMemoryStatusRequest()),
    "unknown region": ("SystemSharedMemoryStatus", pb.SystemSharedMemoryStatusRequest(name="none")),
    "unregister regions": ("SystemSharedMemoryUnregister", pb.SystemSharedMemoryUnregisterRequest()),
    "CUDA regions": ("CudaSharedMemoryStatus", pb.CudaSharedMemoryStatusRequest()),
    "unregister CUDA regions": ("CudaSharedMemoryUnregister", pb.CudaSharedMemoryUnregisterRequest()),
    "log settings": ("LogSettings", pb.LogSettingsRequest()),
    "trace settings": ("TraceSetting", pb.TraceSettingRequest()),
    **{name: ("ModelInfer", request) for name, request in _INFERENCES.items()},
}

STREAMS = {
    "nothing": [],
    "in order": [addsub(number * _ONES, id=str(number)) for number in range(20)],
    "unknown model, then a known one": [message("nobody", {}, id="1"), addsub(id="2")],
    "wrong shape": [addsub(np.ones((1, 3), "int32"), id="1")],
    "model's error": [ask("INTERNAL", id="1"), ask("", id="2")],
    "decoupled": [repeat(1, 2, 3)],
    "decoupled with an error": [repeat(1, -2, 3)],
    "empty final": [repeat(1, triton_enable_empty_final_response=True)],
    "only an empty final": [repeat(triton_enable_empty_final_response=True)],
    "final with the last": [repeat(1, 99, triton_enable_empty_final_response=True)],
    "sequence": [
        step(1, sequence_id="s", sequence_start=True),
        step(2, sequence_id="s"),
        step(3, sequence_id="s", sequence_end=True),
    ],
}
