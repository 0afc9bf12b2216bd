import pytest

from tests.support import wire_models
from tests.support.triton import TritonServer, adder, write_model, write_onnx_model

ODD_NAME = 'it\'s "模型" $(touch made) 100%'
ODD_INPUT = "a 'b' \"价\" $(touch made) `id` \\n"


@pytest.fixture(scope="package")
def triton(tmp_path_factory):
    """One server for all, since starting it is most of these tests' time."""
    home = tmp_path_factory.mktemp("triton")
    repository = home / "my models"
    write_onnx_model(repository, ODD_NAME, adder(1), "max_batch_size: 8")
    write_onnx_model(repository, "open", "(float[N,3,H,W] x) => (float[N,3,H,W] y) { y = Relu(x) }")
    write_onnx_model(repository, "half", "(float16[N,2] x) => (float16[N,2] y) { y = Identity(x) }")
    tensors = wire_models.tensor("input", "in", "FP32", "2") + wire_models.tensor(
        "output", "out", "FP32", "2"
    )
    quoted = ODD_NAME.replace('"', '\\"')
    step = f'model_name: "{quoted}" input_map {{key: "x" value: "in"}} output_map {{key: "y" value: "out"}}'
    write_model(
        repository, "both", f"max_batch_size: 4 {tensors} ensemble_scheduling {{ step {{ {step} }} }}"
    )
    (repository / "both/1").mkdir()
    wire_models.write_repository(home / "wire")
    for name in ("repeat", "total", "info"):
        (home / "wire" / name).rename(repository / name)
    escaped = ODD_INPUT.replace("\\", "\\\\").replace('"', '\\"')
    config = wire_models.tensor("input", escaped, "FP32", "1") + wire_models.tensor(
        "output", "n", "FP32", "1"
    )
    counting = """
        (value,) = given.values()
        self.negatives = getattr(self, "negatives", 0) + int(value[0] < 0)
        if value[0] < 0 and self.negatives % 2 == 0:
            raise ValueError("an odd \\x1b[2J one")
        time.sleep(max(float(value[0]) - 1, 0) / 1000)
        return reply(n=value)
    """
    wire_models.write_model(repository, "moody", config, counting)
    with TritonServer(repository, home) as server:
        server.repository = repository
        yield server.wait_until_started()
