"""Says what it was given, or does what the header X-Do asks for. It imports no torch."""

import os
import sys
import time
from pathlib import Path

import numpy as np
from ts.metrics.metric_type_enum import MetricTypes
from ts.utils.util import PredictionException

RESULTS = {
    "bytes": b"\x00\xff",
    "str": "héllo",
    "dict": {"é": [1, 2.5, float("nan")], "b": None},
    "list": [1e-7, 10**30, 'é\U0001f600"', [], {}, {1: [(True,)]}],
    "number": 3.5,
    "none": None,
    "numpy": np.zeros(2),
    "huge": b"x" * 200_000,
}
FAULTS = {
    "raise": ValueError("a secret"),
    "memory": MemoryError(),
    "cuda": RuntimeError("CUDA error"),
    "teapot": PredictionException("short and stout", 418),
    "413": PredictionException("too much", 413),
    "usual": PredictionException("no code"),
}


def handle(data, context):
    if data is None:
        return None
    deeds = [context.get_request_header(index, "X-Do") for index in range(len(data))]
    deeds = [deed or bytes(row.get("do", b"")).decode() for deed, row in zip(deeds, data, strict=True)]
    for deed in FAULTS.keys() & deeds:
        raise FAULTS[deed]
    if "die" in deeds:
        os.kill(os.getpid(), 9)
    if "hang" in deeds:
        time.sleep(60)
    if deeds[0] in ("short", "no list"):
        return [] if deeds[0] == "short" else "text"
    return [answer(deed, index, data, context) for index, deed in enumerate(deeds)]


def answer(deed, index, data, context):
    if deed in RESULTS:
        return RESULTS[deed]
    if deed == "headers":
        return context.get_all_request_header(index)
    if deed == "context":
        return {
            "name": context.model_name,
            "manifest": context.manifest["model"],
            "yaml": context.model_yaml_config,
            "properties": {**context.system_properties, "model_dir": None},
            "in model_dir": Path().samefile(context.system_properties["model_dir"]),
            "id": len(context.get_request_id(index)),
        }
    if deed == "process":
        return {"torch": "torch" in sys.modules, "batch": len(data), "secret": os.environ.get("MY_SECRET")}
    if deed == "version":
        return context.manifest["model"]["modelVersion"]
    if deed == "count":
        context.metrics.add_counter("Counted", 2)
    if deed == "measure":
        context.metrics.get_metric("Sizes", MetricTypes.HISTOGRAM).add_or_update(3, ["body"])
    if deed == "split":
        context.set_response_header(index, "X-Note", "a\r\nX-Forged: b")
    if deed in ("201", "422"):
        context.set_response_status(int(deed), "Own", index)
        context.set_response_content_type(index, "text/plain")
        context.set_response_header(index, "X-Note", "noted")
    if context.get_request_header(index, "describe") == "True":
        return {"own": 1}
    seen = {name: [type(value).__name__, repr(value)] for name, value in sorted(data[index].items())}
    return {
        "data": seen,
        **{name: context.get_request_header(index, name) for name in ("explain", "url_path")},
    }
