"""Our server and the real TorchServe, each with a copy of the same store."""

import shutil
import zipfile

import pytest

from tests.compat.torchserve.peer import Peer
from tests.support.server import wait_until
from tests.support.torchserve import OPEN, TorchServer, adder_archive, archive


def _fill(store):
    probe = archive(store, "probe", config={"minWorkers": 1, "maxWorkers": 1, "own": {"key": 1}})
    archive(store, "streamer", "streamer:respond")
    archive(store, "summer", "summer", config={"sequenceBatching": True, "sequenceMaxIdleMSec": 60_000})
    archive(store, "broken", "broken")
    archive(
        store,
        "tuned",
        config={"batchSize": 2, "maxBatchDelay": 7, "responseTimeout": 9, "minWorkers": 1, "maxWorkers": 1},
    )
    adder_archive(store)
    for version in "12":
        archive(store, "m", version=version, file=f"m{version}.mar")
    archive(store, "tarred", archive_format="tgz")
    archive(store, "folder", archive_format="no-archive")
    (store / "junk.mar").write_text("junk")
    (store / "cut.mar").write_bytes(probe.read_bytes()[:300])
    with zipfile.ZipFile(store / "bare.mar", "w") as bare, zipfile.ZipFile(probe) as whole:
        bare.writestr("probe.py", whole.read("probe.py"))


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    """Ours, and then the real one."""
    ours, theirs = tmp_path_factory.mktemp("ours"), tmp_path_factory.mktemp("theirs")
    _fill(ours / "store")
    shutil.copytree(ours / "store", theirs / "store")
    flags = ["--models", "probe.mar", *OPEN]
    properties = {
        "max_request_size": 300_000,
        "max_response_size": 100_000,
        "metrics_mode": "prometheus",
        "allowed_urls": "http://127.0.0.1:[0-9]+/allowed/.*",
    }
    with (
        Peer(theirs, *flags, **properties) as peer,
        TorchServer(ours, "--ncs", *flags, **properties) as server,
    ):
        wait_until(lambda: peer.predict("probe").status == 200)
        yield server, peer
