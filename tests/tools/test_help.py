"""`--help`, and what a missing extra says."""

import re
import shlex
import sys
from importlib import metadata

import pytest

from serving.core.extras import install_command, require
from tests.support.program import run


def test_help_lists_each_command_on_one_line():
    shown = run("serving.cli", "--help").stdout
    commands = re.findall(r"^  (\w+)  +\w", shown, re.MULTILINE)
    assert {"serve", "ray", "bench", "inspect", "demo"} <= set(commands)
    assert max(map(len, shown.splitlines())) <= 80
    assert run("serving.cli", "--version").stdout == f"hotserve {metadata.version('hotserve')}\n"


def test_a_mistyped_command_gets_the_nearest():
    done = run("serving.cli", "bnch", "model")
    assert (done.returncode, "did you mean bench?" in done.stderr) == (2, True)


def test_a_missing_extra_names_its_own_packages_and_this_python():
    with pytest.raises(ImportError, match=r"no_such_module cannot be imported .* the torch extra") as raised:
        require("no_such_module", "torch")
    command = shlex.split(str(raised.value).split("`")[1])
    assert sys.executable in command
    assert command[-1].startswith("torch>=")


@pytest.mark.parametrize("extra", ["cpu", "gpu", "torch", "torchserve", "cloud", "bench", "otel", "ray"])
def test_no_command_would_fetch_this_project_by_name(extra):
    assert not any(word.startswith("hotserve") for word in shlex.split(install_command(extra)))
