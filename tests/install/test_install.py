"""In clean environments outside the checkout, with the newest versions that the requirements allow."""

import email
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.install.conftest import git
from tests.support.old_python import building, conda_create
from tests.support.program import PROJECT

NEWEST = "3.13"  # that paddlepaddle has wheels for

pytestmark = pytest.mark.timeout(1200)  # a cold cache means large downloads


class User:
    """Has a new virtual environment, which is not on the PATH."""

    def __init__(self, python: str | Path, home: Path) -> None:
        self.home, self.bin = home, home / "my env/bin"
        self.env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
        self.run(python, "-m", "venv", self.bin.parent)

    def run(self, *command, status: int = 0) -> str:
        done = subprocess.run(
            command, cwd=self.home, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def install(self, *arguments) -> None:
        self.run(self.bin / "python", "-m", "pip", "install", "--no-compile", *arguments)

    def hotserve(self, *arguments, status: int = 0) -> str:
        return self.run(self.bin / "hotserve", *arguments, status=status)

    def see_the_demo(self) -> None:
        shown = self.hotserve("demo")
        prices = re.findall(r"answered [\d,]+ requests with ([\d.]+)\.", shown)
        assert list(map(float, prices)) == pytest.approx([20, 30], abs=0.1)
        assert re.search(r"[\d,]+ requests, 0 failed", shown)


@pytest.fixture
def home(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)  # over a gigabyte, and pytest would keep it


@pytest.mark.xdist_group("this")
def test_the_wheel_holds_the_two_packages_whole_and_nothing_else(wheel, repository):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        (described,) = (name for name in names if name.endswith(".dist-info/METADATA"))
        metadata = email.message_from_bytes(archive.read(described))
    shipped = {name for name in names if ".dist-info/" not in name}
    assert shipped == set(git(repository, "ls-files", "serving", "monitor").splitlines())
    assert {"serving/py.typed", "monitor/py.typed"} <= shipped
    assert "serving/dialects/paddle/proto/general_model_service_pb2.pyi" in shipped
    assert wheel.name.endswith("-py3-none-any.whl")
    assert (metadata["Name"], metadata["Requires-Python"]) == ("hotserve", ">=3.11.4")
    assert metadata["Description-Content-Type"] == "text/markdown"
    documented = re.findall(r"^\| `([\w-]+)` \|", (PROJECT / "docs/install.md").read_text(), re.MULTILINE)
    assert {"cpu", "gpu", "torch", "cloud"} <= set(documented) <= set(metadata.get_all("Provides-Extra"))
    assert not any(need.startswith("hotserve") for need in metadata.get_all("Requires-Dist"))


@pytest.mark.xdist_group("this")
def test_from_a_wheel_without_extras_the_messages_lead_to_a_working_demo(wheel, repository, home):
    user = User(sys.executable, home)
    user.install(wheel)
    assert user.hotserve("--version") == f"hotserve {wheel.name.split('-')[1]}\n"
    for command in re.findall(r"^  (\w+)  +\w", user.hotserve("--help"), re.MULTILINE):
        assert user.hotserve(command, "--help").startswith(f"usage: hotserve {command}")
    for needed, arguments, status in (
        ("'obstore>=", ("monitor", "--remote_path", "s3://bucket/model", "--once"), 1),
        ("'matplotlib>=", ("bench", "model", "--plot", "plot.png"), 1),
        ("torchserve==", ("torchserve", "--start", "--model-store", "."), 2),
        ("'torch>=", ("serve", "check"), 1),
    ):
        assert f"/python' -m pip install {needed}" in user.hotserve(*arguments, status=status)

    (command,) = re.findall("install the cpu extra with `(.*)`", user.hotserve("demo", status=1))
    user.run("sh", "-c", f"{command} --no-compile")
    user.see_the_demo()

    user.install("--force-reinstall", "--no-deps", f"git+{repository.as_uri()}")
    user.see_the_demo()


@pytest.mark.xdist_group("newest")
def test_from_a_git_url_on_the_newest_python(wheel, repository, home):
    with building(python := PROJECT / ".cache/newest-python", [f"python={NEWEST}"]) as is_missing:
        if is_missing:
            conda_create(python, f"python={NEWEST}")
    user = User(python / "bin/python", home)
    user.install(f"hotserve[cpu] @ git+{repository.as_uri()}")
    user.see_the_demo()
    assert "price" in user.hotserve("inspect", repository / "deploy_model")

    user.install("--force-reinstall", "--no-deps", wheel)
    user.see_the_demo()
