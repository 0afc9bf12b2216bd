"""HTTP requests whose replies are compared. Their order matters only within the sequence."""

import gzip
import json
import zlib

import numpy as np

from tests.support.v2 import HEADER_SIZE, Call, given, infer, infer_binary, strings, wanted
from tests.support.wire_models import ECHOED

A, B = given("a", "INT32", [[1, 2, 3, 4]]), given("b", "INT32", [10, 20, 30, 40], [1, 4])
SCORES = given("x", "FP32", [[0.1, 0.7, 0.2, 0.05], [4, -1e6, 2.5, 1e10]])
FLOATS = np.array([1.5, -2, 0.1], "float32").tobytes()
MODELS = ("addsub", "echo", "scores", "info", "repeat", "total")
MODEL_ERRORS = (
    "UNKNOWN",
    "INTERNAL",
    "NOT_FOUND",
    "INVALID_ARG",
    "UNAVAILABLE",
    "UNSUPPORTED",
    "ALREADY_EXISTS",
    "CANCELLED",
)

_ADDSUB = json.dumps({"inputs": [A, B]}).encode()
_RAW = {HEADER_SIZE: "0"}
_LIMITS = {
    kind: [int(np.iinfo(kind.lower()).min), 1, int(np.iinfo(kind.lower()).max)]
    for kind in ECHOED
    if "INT" in kind
}


def ask(text: str = "", **fields) -> Call:
    return infer("info", given("ask", "BYTES", [[text]]), **fields)


def step(value: int, **parameters) -> Call:
    return infer("total", given("value", "INT32", [[value]]), parameters=parameters)


def generate(model: str, body, route: str = "generate") -> Call:
    return Call(f"/v2/models/{model}/{route}", body)


def addsub(body: bytes, **headers: str) -> Call:
    return Call(
        "/v2/models/addsub/infer", body, {key.replace("_", "-"): text for key, text in headers.items()}
    )


def classes(model: str, tensor: dict, output: str, count: int, **more) -> Call:
    return infer(model, tensor, outputs=[wanted(output, classification=count, **more)])


SAME = {
    "live": Call("/v2/health/live"),
    "ready": Call("/v2/health/ready?a=1"),
    "HEAD": Call("/v2/health/live", method="HEAD"),
    "wrong method": Call("/v2/models/addsub/infer"),
    "wrong method for metadata": Call("/v2/models/addsub", b""),
    "unknown route": Call("/v2/nothing"),
    "unknown route of a model": Call("/v2/models/addsub/nothing"),
    **{f"metadata of {name}": Call(f"/v2/models/{name}") for name in (*MODELS, "nobody")},
    **{f"config of {name}": Call(f"/v2/models/{name}/config") for name in (*MODELS, "nobody")},
    **{
        f"{route or 'metadata'} of version {version}": Call(f"/v2/models/addsub/versions/{version}{route}")
        for version in ("1", "3", "01", "x")
        for route in ("", "/ready", "/config")
    },
    "model ready": Call("/v2/models/addsub/ready"),
    "unknown model ready": Call("/v2/models/nobody/ready"),
    "statistics of an unknown model": Call("/v2/models/nobody/stats"),
    "statistics of an unknown version": Call("/v2/models/addsub/versions/3/stats"),
    "index": Call("/v2/repository/index", b""),
    "index of the ready": Call("/v2/repository/index", {"ready": True}),
    "load in mode none": Call("/v2/repository/models/addsub/load", {}),
    "unload in mode none": Call("/v2/repository/models/addsub/unload", {}),
    "regions": Call("/v2/systemsharedmemory/status"),
    "unknown region": Call("/v2/systemsharedmemory/region/none/status"),
    "unregister an unknown region": Call("/v2/systemsharedmemory/region/none/unregister", b""),
    "CUDA regions": Call("/v2/cudasharedmemory/status"),
    "unregister CUDA regions": Call("/v2/cudasharedmemory/unregister", b""),
    "log settings": Call("/v2/logging"),
    "trace settings": Call("/v2/trace/setting"),
    "trace settings of a model": Call("/v2/models/addsub/trace/setting"),
    # JSON
    "latest version": infer("addsub", A, B, id="编号"),
    "chosen version": infer("addsub/versions/1", A, B),
    "one output": infer("addsub", B, A, outputs=[{"name": "difference"}]),
    "no outputs": infer("addsub", A, B, outputs=[]),
    "unknown key": infer("addsub", A, B, colour="red"),
    **{kind: infer("echo", given(kind, kind, values)) for kind, values in _LIMITS.items()},
    "BOOL": infer("echo", given("BOOL", "BOOL", [True, False])),
    "FP32": infer("echo", given("FP32", "FP32", [0.1, 1, -1e-30, 3e38])),
    "FP64": infer("echo", given("FP64", "FP64", [0.1, 1e300, 2**63])),
    "not finite": infer("echo", given("FP32", "FP32", [np.nan, np.inf, -np.inf])),
    "BYTES": infer("echo", given("BYTES", "BYTES", ["", "你好", 'a "NaN" [b]\n'])),
    "long list": infer("echo", given("FP32", "FP32", np.linspace(0, 1, 5000).tolist())),
    "long nested list": infer("scores", given("x", "FP32", np.linspace(0, 1, 5000).reshape(4, -1).tolist())),
    "empty tensor": infer("echo", given("FP32", "FP32", [])),
    "FP16 in": infer("echo", given("FP16", "FP16", [1.0])),
    "FP16 out": infer_binary("echo", "FP16", "FP16", [1], b"\0\x3c"),
    # Binary
    "binary in": infer_binary("echo", "FP32", "FP32", [3], FLOATS),
    "binary out": infer("addsub", A, B, parameters={"binary_data_output": True}),
    "binary and JSON out": infer(
        "addsub", A, B, outputs=[wanted("sum", binary_data=True), wanted("difference")]
    ),
    "binary by default": infer(
        "addsub", A, B, parameters={"binary_data_output": True}, outputs=[{"name": "sum"}]
    ),
    "binary overruled": infer(
        "addsub", A, B, parameters={"binary_data_output": True}, outputs=[wanted("sum", binary_data=False)]
    ),
    **{
        f"binary {kind}": infer_binary(
            "echo", kind, kind, shape, raw, parameters={"binary_data_output": True}
        )
        for kind, shape, raw in [
            ("FP16", [2], b"\0\x3c\0\x7c"),
            ("BOOL", [2], b"\1\0"),
            ("BYTES", [3], strings(b"\xff\0", b"", b"abc")),
            ("INT64", [0], b""),
        ]
    },
    "raw body": Call("/v2/models/scores/infer", FLOATS, _RAW),
    "raw string": Call("/v2/models/info/infer", b"hello", _RAW),
    "raw body for two inputs": Call("/v2/models/addsub/infer", FLOATS, _RAW),
    "raw body of odd size": Call("/v2/models/scores/infer", FLOATS[:-1], _RAW),
    # Classification
    "classes": classes("scores", SCORES, "y", 2),
    "too many classes": classes("scores", SCORES, "y", 9),
    "binary classes": classes("scores", SCORES, "y", 3, binary_data=True),
    "classes without a batch": classes("echo", given("FP64", "FP64", [1, 3, 2]), "FP64_", 2),
    "classes of integers": classes("echo", given("UINT8", "UINT8", [0, 255, 2]), "UINT8_", 3),
    "no classes": classes("scores", SCORES, "y", 0),
    # Parameters
    "scalars": ask(id="7", parameters={"a": 1, "b": "二", "c": True, "d": -5}),
    "fraction": ask(parameters={"a": 0.5}),
    "scheduler's parameters": ask(parameters={"priority": 1, "timeout": 10**8, "binary_data_output": False}),
    "forwarded header": ask(headers={"X-Tenant": "acme", "Other": "no"}),
    "object as a parameter": ask(parameters={"a": {}}),
    "reserved parameter": ask(parameters={"triton_x": 1}),
    "sequence without id": step(1),
    "sequence without start": step(1, sequence_id=5),
    "sequence start": step(1, sequence_id=5, sequence_start=True),
    "sequence by name": step(7, sequence_id="five", sequence_start=True, sequence_end=True),
    "sequence id for a plain model": ask(parameters={"sequence_id": 3}),
    # Compression
    "gzip in": addsub(gzip.compress(_ADDSUB), Content_Encoding="gzip"),
    "deflate in": addsub(zlib.compress(_ADDSUB), Content_Encoding="deflate"),
    "empty body": addsub(b""),
    "broken gzip": addsub(_ADDSUB, Content_Encoding="gzip"),
    "brotli in": addsub(_ADDSUB, Content_Encoding="br"),
    **{
        f"accept {accepted}": addsub(_ADDSUB, Accept_Encoding=accepted)
        for accepted in ("gzip", "deflate", "br", "gzip, deflate", "gzip;q=0.5, deflate;q=0.9", "identity")
    },
    # Generate
    "generate": generate("addsub", {"a": [1, 2, 3, 4], "b": [1, 1, 1, 1]}),
    "generate from a scalar": generate("echo", {"BYTES": "你好", "FP32": 0.1, "BOOL": [True, False]}),
    "generate with a batch axis": generate("scores", {"x": [1, 2, 3]}),
    "generate with parameters": generate("info", {"ask": "", "id": "9", "a": 1, "parameters": {"b": "c"}}),
    "generate with an object": generate("info", {"ask": "", "a": {"b": 1}}),
    "generate without an input": generate("addsub", {"a": [1, 2, 3, 4]}),
    "generate for an unknown model": generate("nobody", {}),
    "generate from one reply": generate("repeat", {"values": 5}),
    "events": generate("repeat", {"values": [1, 2, 3]}, "generate_stream"),
    "events that end with the last": generate("repeat", {"values": [1, 99]}, "generate_stream"),
    "one event": generate("scores/versions/1", {"x": [1, 2]}, "generate_stream"),
    "no events": generate("repeat", {"values": []}, "generate_stream"),
    "an error among events": generate("repeat", {"values": [1, -2, 3]}, "generate_stream"),
    "an error as first event": generate("repeat", {"values": [-1, 2]}, "generate_stream"),
    "events for an unknown model": generate("nobody", {}, "generate_stream"),
    # Errors
    "wrong shape": infer("addsub", A, given("b", "INT32", [[1, 2, 3]])),
    "wrong rank": infer("addsub", A, given("b", "INT32", [1, 2, 3, 4])),
    "wrong datatype": infer("addsub", A, given("b", "FP32", [[1, 2, 3, 4]])),
    "unknown datatype": infer("addsub", A, given("b", "INT33", [[1, 2, 3, 4]])),
    "too few bytes": infer_binary("echo", "FP32", "FP32", [4], FLOATS),
    "size beyond the body": infer_binary("echo", "FP32", "FP32", [4], FLOATS, 16),
    "bytes left over": infer_binary("echo", "FP32", "FP32", [2], FLOATS, 8),
    "too few strings": infer_binary("echo", "BYTES", "BYTES", [2], strings(b"a")),
    "string cut short": infer_binary("echo", "BYTES", "BYTES", [1], strings(b"abc")[:-1]),
    "header beyond the body": Call("/v2/models/addsub/infer", _ADDSUB, {HEADER_SIZE: "99999"}),
    "header size in words": Call("/v2/models/addsub/infer", _ADDSUB, {HEADER_SIZE: "many"}),
    "missing input": infer("addsub", A),
    "repeated input": infer("addsub", A, A, B),
    "unknown input": infer("addsub", A, B, given("c", "INT32", [[1]])),
    "unknown output": infer("addsub", A, B, outputs=[{"name": "product"}]),
    "empty batch": infer("scores", given("x", "FP32", [], [0, 3])),
    "batch over the limit": infer("scores", given("x", "FP32", [[1]] * 5)),
    "unequal batches": infer("addsub", A, given("b", "INT32", [[1, 2, 3, 4]] * 2)),
    "unknown model": infer("nobody", A),
    "unknown version": infer("addsub/versions/3", A, B),
    "unknown region as input": infer(
        "scores",
        {
            "name": "x",
            "datatype": "FP32",
            "shape": [1, 1],
            "parameters": {"shared_memory_region": "no", "shared_memory_byte_size": 4},
        },
    ),
    "decoupled model": infer("repeat", given("values", "INT32", [1])),
    "exception": ask("raise"),
    **{f"model's {code}": ask(code) for code in MODEL_ERRORS},
}

# With our status, and then Triton's.
DIFFERENT = {
    "malformed JSON": (addsub(b"{"), 400, 500),
    "no inputs": (addsub(b"{}"), 400, 500),
    "too little data": (infer("addsub", A, given("b", "INT32", [1, 2], [1, 4])), 400, 500),
    "too much data": (infer("addsub", A, given("b", "INT32", [1] * 5, [1, 4])), 400, 500),
    "strings for numbers": (infer("addsub", A, given("b", "INT32", [["1", "2", "3", "4"]])), 400, 500),
    "fractions for integers": (infer("addsub", A, given("b", "INT32", [[1.5, 2, 3, 4]])), 400, 500),
    "numbers for strings": (infer("echo", given("BYTES", "BYTES", [1])), 400, 500),
    "negative dimension": (infer("addsub", A, given("b", "INT32", [1, 2, 3, 4], [-1, 4])), 400, 500),
    "number as id": (infer("addsub", A, B, id=1), 400, 500),
    "missing key": (
        Call("/v2/systemsharedmemory/region/r/register", {"key": "/hotserve-none", "byte_size": 4}),
        400,
        500,
    ),
    "integer out of range": (infer("echo", given("INT8", "INT8", [300])), 400, 200),
    "generate from two replies": (generate("repeat", {"values": [1, 2]}), 400, 200),
    "generate a sequence": (
        generate("total", {"value": 3, "sequence_id": 9, "sequence_start": True, "sequence_end": True}),
        200,
        400,
    ),
    "generate an error": (generate("info", {"ask": "UNAVAILABLE"}), 503, 400),
}
