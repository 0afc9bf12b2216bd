"""The real programs that these tests need."""

import os
import shutil

import pytest

from tests.support.models import CACHE

TOOLS = CACHE / "cluster"
PACKAGES = ("bubblewrap=0.11.1", "etcd=3.4.16", "kubernetes-helm=4.2.0", "kubernetes-server=1.34.3")


def needs(what: str, found: object) -> None:
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def tool(name: str) -> str:
    path = shutil.which(name, path=f"{TOOLS / 'bin'}:{os.environ['PATH']}:/usr/sbin")
    needs(name, path)
    return path
