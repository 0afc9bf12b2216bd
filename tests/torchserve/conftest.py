import importlib.util

import pytest

from tests.support.torchserve import OPEN, TorchServer, archive


@pytest.fixture(scope="session", autouse=True)
def _needs_the_extra():
    if importlib.util.find_spec("ts") is None:
        pytest.skip("run `make setup-torchserve`")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Open to all calls, with the model `probe`."""
    home = tmp_path_factory.mktemp("家 home")
    archive(home / "store", "probe", config={"own": {"key": 1}})
    properties = {
        "default_workers_per_model": 0,
        "models": '{"probe": {"1.0": {"minWorkers": 1}}}',
        "max_request_size": 300_000,
        "max_response_size": 100_000,
        "blacklist_env_vars": ".*SECRET",
        "ts_open_inference_protocol": "true",
    }
    with TorchServer(
        home, "--ncs", "--models", "all", *OPEN, env={"MY_SECRET": "x"}, **properties
    ) as running:
        yield running
