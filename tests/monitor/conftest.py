from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pytest

from monitor.formats import members_of
from monitor.settings import Limits
from monitor.stream import Stream
from monitor.unpack import unpack
from tests.monitor.helpers import Monitor, announce, names, tar
from tests.support.remote import FileServer


@pytest.fixture
def remote(tmp_path: Path) -> Iterator[FileServer]:
    with FileServer(tmp_path / "remote") as server:
        yield server


@pytest.fixture
def target(tmp_path: Path) -> Path:
    """Where a monitor started with no local flags installs."""
    return tmp_path / "deploy_model"


@pytest.fixture
def launch(tmp_path: Path) -> Iterator[Callable[..., Monitor]]:
    """Start a monitor with exactly these flags."""
    started = []

    def start(*flags: str, prefix: Sequence[str] = (), env=None) -> Monitor:
        started.append(Monitor(flags, tmp_path, prefix, env))
        return started[-1]

    yield start
    for monitor in started:
        monitor.kill()


@pytest.fixture
def follow(launch: Callable[..., Monitor], remote: FileServer) -> Callable[..., Monitor]:
    """Start a monitor that polls `remote` often."""
    return lambda *flags, **how: launch("--remote_path", remote.url, "--interval", "0.02", *flags, **how)


@pytest.fixture
def monitor(follow: Callable[..., Monitor], remote: FileServer) -> Monitor:
    """A running monitor that has installed `{"model/weights": "1"}` into `target`."""
    announce(remote.root, tar({"model/weights": "1"}))
    monitor = follow()
    monitor.expect("installed")
    return monitor


@pytest.fixture
def unpacked(tmp_path):
    def run(archive, folder_name="", name="model.tar", **limits):
        release = tmp_path / f"release {len(names(tmp_path))}"
        release.mkdir()
        members = members_of(Stream([bytes(archive)]), name, tmp_path, Limits(**limits))
        unpack(members, release / "files", folder_name, Limits(**limits))
        assert names(release) == {"files"}
        return release / "files"

    return run
