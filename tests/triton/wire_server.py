"""The server that the tests of the wire protocol share, one for each module."""

import pytest

from tests.support import v2
from tests.support.triton import TritonServer, write_onnx_model
from tests.support.wire_models import tensor, write_model, write_repository

BODY_LIMIT = 8 << 20

# Sends replies of the given size until it is cancelled, and then makes the named file.
_ENDLESS = """
    sender, size = request.get_response_sender(), given["size"].item()
    while not sender.is_cancelled():
        sender.send(reply(chunk=np.zeros(size, np.uint8)))
        time.sleep(0.001)
    open(given["file"].item(), "w").close()
    sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("wire")
    repository = write_repository(home / "models")
    config = tensor("input", "size", "INT32", "1") + tensor("input", "file", "BYTES", "1")
    config += tensor("output", "chunk", "UINT8", "-1") + "model_transaction_policy { decoupled: true }"
    write_model(repository, "endless", config, _ENDLESS)
    write_onnx_model(
        repository,
        "半 精度",
        "(bfloat16[2] x) => (bfloat16[2] y) { y = Identity(x) }",
        "instance_group { count: 1 }",
    )
    flags = [f"--{protocol}-header-forward-pattern=x-ten.*" for protocol in ("http", "grpc")]
    with TritonServer(repository, home, f"--http-max-input-size={BODY_LIMIT}", *flags) as started:
        yield started.wait_until_started()
        assert "gateway" not in "".join(line for line in started.lines if " ERROR " in line)


@pytest.fixture(scope="module")
def stub(server):
    with v2.channel(server.grpc_port) as channel:
        yield v2.stub(channel)
