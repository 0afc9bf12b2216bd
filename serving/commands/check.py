"""Checks a release before it is published, by starting a server on it that has no port."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from serving.core.errors import LoadError
from serving.dialects.table import LAYOUTS, command_line_of, rehearsal_of
from serving.supervisor.children import PROJECT_ROOT
from serving.supervisor.status import ModelStatus, ServerStatus
from serving.supervisor.supervisor import serve


def check_release(release: Path) -> Iterator[str]:
    """A line about each model. Raises `LoadError`."""
    with tempfile.TemporaryDirectory(prefix="hotserve-check-") as scratch:
        for dialect in LAYOUTS:
            if commands := rehearsal_of(dialect).command_lines(release.absolute(), Path(scratch)):
                for flags in commands:
                    yield from _rehearse(dialect, flags, release, scratch)
                return
    raise LoadError(
        f"{release} holds no model, no Triton repository and no .mar; --no_check publishes it anyway"
    )


def _rehearse(dialect: str, flags: Sequence[str], release: Path, scratch: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory(dir=scratch) as state:
        report = Path(state, "report.json")
        command = [sys.executable, "-m", __name__, str(report), dialect, *flags]
        child = subprocess.run(command, cwd=PROJECT_ROOT, capture_output=True, text=True, errors="replace")
        if not report.exists():
            logged = re.findall(r"ERROR supervisor\[\d+\] (.*)", child.stderr)
            raise LoadError("; ".join(logged) or child.stderr.strip().rpartition("\n")[2])
        models = msgspec.json.decode(report.read_bytes(), type=ServerStatus).models
    for model in models:
        label = "" if Path(model.folder) == release.absolute() else f"{model.name}: "
        if model.problem is not None:
            raise LoadError(label + model.problem.detail.partition("; trying again in")[0])
        yield f"{label}version {model.version} {_outcome(model)}"


def _outcome(model: ModelStatus) -> str:
    if model.steps is not None:
        return "fits its steps"
    has_run = all(worker.probed for worker in model.workers)
    return (
        f"loads on {model.workers[0].setup}, and {'runs' if has_run else 'was not run, having no examples'}"
    )


def _serve_once(report: Path, dialect: str, flags: Sequence[str]) -> None:
    command_line, state = command_line_of(dialect), str(report.parent / "state")
    config = command_line.server_config(command_line.build_parser(dialect).parse_args(flags))
    serve(msgspec.structs.replace(config, listeners=(), gateways=1, state_folder=state), report)


if __name__ == "__main__":
    _serve_once(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
