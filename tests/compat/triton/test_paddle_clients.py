"""Paddle Serving's own clients reach a repository's model, by the names in their config."""

import numpy as np

_CONFIG = """
feed_var { name: "addsub@1/a" alias_name: "a" feed_type: 2 shape: 4 }
feed_var { name: "addsub@1/b" alias_name: "b" feed_type: 2 shape: 4 }
fetch_var { name: "sum" alias_name: "sum" fetch_type: 2 shape: 4 }
"""


def test_a_model_by_name(servers, stock, mode, tmp_path):
    (tmp_path / "serving_client_conf.prototxt").write_text(_CONFIG)
    port = servers.ours.grpc_port if mode == "grpc" else servers.ours.port
    feed = {"a": np.arange(4, dtype="int32"), "b": np.full(4, 10, "int32")}
    assert stock.predict(mode, port, tmp_path, feed, fetch=["sum"])["sum"].tolist() == [[10, 11, 12, 13]]
