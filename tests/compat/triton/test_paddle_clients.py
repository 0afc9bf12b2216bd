"""Paddle Serving's own clients reach a repository's model, by the names in their config."""

import numpy as np
import pytest

from tests.support.triton import TritonServer
from tests.support.wire_models import write_addsub

_CONFIG = """
feed_var { name: "addsub@1/a" alias_name: "a" feed_type: 2 shape: 4 }
feed_var { name: "addsub@1/b" alias_name: "b" feed_type: 2 shape: 4 }
fetch_var { name: "sum" alias_name: "sum" fetch_type: 2 shape: 4 }
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Not the shared one, whose statistics must stay equal to the real Triton's."""
    home = tmp_path_factory.mktemp("by-name")
    write_addsub(home / "models")
    with TritonServer(home / "models", home) as started:
        yield started.wait_until_started()


def test_a_model_by_name(server, stock, mode, tmp_path):
    (tmp_path / "serving_client_conf.prototxt").write_text(_CONFIG)
    port = server.grpc_port if mode == "grpc" else server.port
    feed = {"a": np.arange(4, dtype="int32"), "b": np.full(4, 10, "int32")}
    assert stock.predict(mode, port, tmp_path, feed, fetch=["sum"])["sum"].tolist() == [[10, 11, 12, 13]]
