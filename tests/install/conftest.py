"""Builds the project as a stranger would get it. `make test-install` runs these tests."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.program import PROJECT


def git(folder: Path, *arguments: str) -> str:
    return subprocess.run(
        ["git", *arguments], cwd=folder, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


@pytest.fixture(scope="session")
def repository(tmp_path_factory) -> Path:
    """The working tree, committed: without what git ignores, and with what is not yet committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in git(PROJECT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (PROJECT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT / name, folder / name)
    git(folder, "init", "--quiet")
    git(folder, "add", ".")
    git(
        folder,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "commit",
        "--no-gpg-sign",
        "-qm",
        "All",
    )
    return folder


@pytest.fixture(scope="session")
def wheel(repository, tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, repository], check=True
    )
    (built,) = folder.iterdir()
    return built
