import contextlib

import pytest

from tests.support.server import Server

# They need programs of their own, and each has its target in the Makefile.
collect_ignore = ["cluster", "compat", "install", "remotes"]


@pytest.fixture
def serve(tmp_path):
    """Starts servers that end with the test. Unless `wait` is false, the first version is live on return."""
    with contextlib.ExitStack() as servers:

        def start(model, *flags, wait=True, **options):
            server = servers.enter_context(Server(model, tmp_path, *flags, **options))
            if wait:
                server.first_version = server.next_live()
            return server

        yield start
