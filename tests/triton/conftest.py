import contextlib

import pytest

from tests.support.triton import TritonServer


@pytest.fixture
def repository(tmp_path):
    (tmp_path / "models").mkdir()
    return tmp_path / "models"


@pytest.fixture
def triton(tmp_path, repository):
    """Starts servers on `repository` that end with the test. Unless `wait` is false, the start is over."""
    with contextlib.ExitStack() as servers:

        def start(*flags, wait=True, **options):
            server = servers.enter_context(TritonServer(repository, tmp_path, *flags, **options))
            return server.wait_until_started() if wait else server

        yield start
