"""`inspect`: a model's inputs and outputs, the command that serves it, and a curl call."""

import argparse
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from serving.commands.help_text import add_examples
from serving.commands.inspect.curl import curl_call
from serving.commands.inspect.trying import Tried, try_model
from serving.commands.terminal import harmless
from serving.core.errors import LoadError
from serving.core.inspection import Found
from serving.core.spec import TensorSpec
from serving.dialects.table import LAYOUTS, inspection_of
from serving.machine import absolute


class Port(msgspec.Struct):
    """An input or an output, by the name that clients use."""

    name: str
    type: str | None
    shape: tuple[int, ...] | None
    lod: bool
    optional: bool


class Report(msgspec.Struct):
    name: str
    kind: str
    inputs: list[Port] | None = None  # None if they cannot be told
    outputs: list[Port] | None = None
    serve: str | None = None
    curl: str | None = None
    was_run: bool = False  # the model has answered the curl call's inputs
    notes: tuple[str, ...] = ()
    problem: str | None = None


def main(argv: Sequence[str], program: str) -> int:
    flags = _parser(program).parse_args(argv)
    try:
        reports = [_report(found, flags.url) for found in _find_models(absolute(flags.path))]
    except (LoadError, OSError) as error:
        print(harmless(f"{program}: {flags.path}: {getattr(error, 'strerror', error)}"), file=sys.stderr)
        return 1
    if flags.json:
        print(msgspec.json.format(msgspec.json.encode({"models": reports}).decode()))
    else:
        print(harmless("\n\n".join("\n".join(_lines(report)) for report in reports)))
    return int(any(report.problem for report in reports))


def _find_models(path: Path) -> list[Found]:
    path.stat()
    with tempfile.TemporaryDirectory(prefix="hotserve-inspect-") as scratch:
        found = (inspection_of(dialect).find_models(path, Path(scratch)) for dialect in LAYOUTS)
        return next(filter(None, found))  # the last finds one, or says why not


def _report(found: Found, url: str | None) -> Report:
    if not (name := harmless(found.name)) or name != found.name:
        found.problem = found.problem or "its name is empty, or is not plain UTF-8 text"
    tried = Tried(problem=found.problem) if found.problem else try_model(found)
    report = Report(name, found.kind, notes=found.notes + tried.notes, was_run=tried.was_run)
    if tried.problem:
        report.problem = harmless(tried.problem)
        return report
    if tried.spec:
        report.inputs, report.outputs = (list(map(_port, s)) for s in (tried.spec.inputs, tried.spec.outputs))
    report.serve = harmless(shlex.join(found.serve))
    report.curl = curl_call(found, tried, (url or f"http://127.0.0.1:{found.port}").rstrip("/"))
    return report


def _port(spec: TensorSpec) -> Port:
    dtype = spec.dtype and spec.dtype.replace("object", "string")
    has_lod = bool(spec.lod_levels) and not spec.hide_lod
    return Port(spec.alias or spec.name, dtype, spec.shape, has_lod, spec.optional)


def _lines(report: Report) -> Iterator[str]:
    yield f"{report.name} ({report.kind})" if report.kind else report.name
    ports = [("input", port) for port in report.inputs or ()] + [("output", p) for p in report.outputs or ()]
    width = max((len(port.name) for _, port in ports), default=0)
    for side, port in ports:
        shape = "?" if port.shape is None else str(list(port.shape))
        marks = "  with LoD" * port.lod + "  optional" * port.optional
        yield f"  {side:<6}  {port.name:<{width}}  {port.type or '?':<8}  {shape}{marks}".replace("\n", "\\n")
    yield from (f"  {note}" for note in report.notes)
    if report.problem:
        yield f"  It cannot be served: {report.problem}"
    else:
        yield f"\nServe it:\n  {report.serve}\nCall it:\n  {report.curl}"


def _parser(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        program,
        description="Shows a model's inputs and outputs, the command that serves it, and a curl call. "
        "It needs no server, and runs none of the model's Python code. In a shape, -1 is any size, "
        "and ? is what the model does not declare.",
    )
    add = parser.add_argument
    add("path", metavar="DIR", help="a Paddle, ONNX or torch folder, a Triton model or repository, or a .mar")
    add("--url", help="the server's address in the curl call (default: where that command listens)")
    add("--json", action="store_true", help="print JSON")
    add_examples(parser, "my_model", "models/resnet --url https://models.example.com", "store/resnet.mar")
    return parser
