"""Our server and the real Triton, side by side on one repository."""

from typing import NamedTuple

import pytest

from tests.compat.triton.peer import RealTriton
from tests.support.triton import TritonServer
from tests.support.wire_models import write_repository

_FLAGS = ("--http-header-forward-pattern=x-ten.*", "--grpc-header-forward-pattern=x-ten.*")


class Pair(NamedTuple):
    ours: TritonServer
    real: RealTriton


@pytest.fixture(scope="package")
def servers(tmp_path_factory):
    home = tmp_path_factory.mktemp("triton")
    repository = write_repository(home / "models")
    with (
        TritonServer(repository, home, "--allow-client-shm=true", "--gateways=2", *_FLAGS) as ours,
        RealTriton(repository, home / "triton.log", *_FLAGS) as real,
    ):
        yield Pair(ours.wait_until_started(), real)
