"""The one way in to the dialects. Each process imports only the part that it needs."""

import importlib
from typing import cast

from serving.core.declaration import Declaration
from serving.core.dialect import CommandLine, Converter, Rehearsal, Signatures, WireProtocol
from serving.core.fleet import Management
from serving.core.inspection import Inspection
from serving.core.runtime import Runtime
from serving.core.signature import Signature
from serving.core.wiring import TensorWiring, Wiring

DIALECTS = {name: f"serving.dialects.{name}" for name in ("paddle", "triton", "torchserve")}
DIALECTS["pipeline"] = "serving.dialects.paddle.pipeline"
LAYOUTS = ("torchserve", "triton", "paddle")  # the most particular first


def _part(dialect: str, name: str) -> object:
    return importlib.import_module(f"{DIALECTS[dialect]}.{name}")


def worker_modules(dialect: str) -> tuple[str, ...]:
    return f"{DIALECTS[dialect]}.runtime", f"{DIALECTS[dialect]}.signature"


def management_of(dialect: str) -> Management:
    return cast(Management, _part(dialect, "manager"))


def protocol_of(dialect: str) -> WireProtocol:
    return cast(WireProtocol, _part(dialect, "protocol"))


def runtime_of(dialect: str) -> Runtime:
    return cast(Runtime, _part(dialect, "runtime"))


def signature_of(declaration: Declaration) -> Signature:
    return cast(Signatures, _part(declaration.dialect, "signature")).signature(declaration)


def wiring_of(declaration: Declaration) -> Wiring:
    if declaration.graph and not declaration.graph.after:
        return TensorWiring(declaration.graph, signature_of(declaration))
    return cast(Signatures, _part(declaration.dialect, "signature")).wiring(declaration)


def command_line_of(dialect: str) -> CommandLine:
    return cast(CommandLine, _part(dialect, "settings"))


def rehearsal_of(dialect: str) -> Rehearsal:
    return cast(Rehearsal, _part(dialect, "rehearsal"))


def inspection_of(dialect: str) -> Inspection:
    return cast(Inspection, _part(dialect, "inspection"))


def converter_of(dialect: str) -> Converter:
    return cast(Converter, _part(dialect, "converter"))
