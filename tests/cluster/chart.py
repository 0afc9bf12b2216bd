"""Helm, on our chart."""

import subprocess

import yaml

from tests.cluster.tools import tool
from tests.support.program import PATIENCE, PROJECT

CHART = PROJECT / "deploy/helm/hotserve"


def helm(*arguments, values: dict) -> subprocess.CompletedProcess:
    command = [tool("helm"), *map(str, arguments), "--values", "-"]
    return subprocess.run(
        command, input=yaml.safe_dump(values), capture_output=True, text=True, timeout=PATIENCE
    )


def render(values: dict) -> dict[str, dict]:
    """The objects by their kind."""
    done = helm("template", "shop", CHART, values=values)
    assert done.returncode == 0, done.stderr
    return {each["kind"]: each for each in yaml.safe_load_all(done.stdout) if each}
