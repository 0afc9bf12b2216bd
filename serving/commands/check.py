"""Loads and vets a model's folder as a server would, before it is published."""

import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from serving.channel.control import Failed, Load
from serving.core.errors import ContentFault, EnvironmentFault, LoadError
from serving.core.options import EngineOptions
from serving.dialects.table import layout_of
from serving.engines.catalog import REFERENCE_ENGINES
from serving.supervisor.children import PROJECT_ROOT, describe_exit
from serving.supervisor.store import VersionStore
from serving.vetting.examples import example_members


def check_release(folder: Path) -> str:
    """A line about the model. Raises `LoadError`."""
    with tempfile.TemporaryDirectory(prefix="hotserve-check-") as scratch:
        version = VersionStore(Path(scratch, "versions"), layout_of("paddle")).snapshot(folder.absolute())
        order, verdict = Path(scratch, "order"), Path(scratch, "verdict")
        order.write_bytes(msgspec.msgpack.encode(Load(folder.name, str(version.folder), version.files)))
        # In a process of its own, since damaged files can crash their loader.
        child = subprocess.run(
            [sys.executable, "-m", __name__, order, verdict], cwd=PROJECT_ROOT, capture_output=True
        )
        if not verdict.exists():
            raise ContentFault(f"its loader {describe_exit(child.returncode)}")
        outcome = msgspec.msgpack.decode(verdict.read_bytes(), type=Failed | bool)
        examples = sum(name.endswith(".json") for name in example_members(version.folder))
    if isinstance(outcome, Failed):
        fault: type[LoadError] = EnvironmentFault if outcome.kind == "environment" else ContentFault
        raise fault(outcome.reason.replace(str(version.folder), str(folder)))
    ran = (
        f"passes {examples} example(s)"
        if examples
        else "runs"
        if outcome
        else "could not be run without examples"
    )
    return f"version {version.digest} ({version.files.format}) loads, and {ran}"


def _vet(order: Load) -> Failed | bool:
    from serving.vetting.vet import vet
    from serving.worker.worker import verdict_on

    try:
        options = EngineOptions(engine=REFERENCE_ENGINES[order.files.format], max_batch_rows=1)
        return vet(order, options).vetted.plan.probed
    except Exception as error:
        return verdict_on(error)


if __name__ == "__main__":
    outcome = _vet(msgspec.msgpack.decode(Path(sys.argv[1]).read_bytes(), type=Load))
    Path(sys.argv[2]).write_bytes(msgspec.msgpack.encode(outcome))
