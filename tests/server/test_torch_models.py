"""Torch models through the whole server."""

import subprocess
import sys

import numpy as np
import pytest
import requests

from tests.server.helpers import settle, stamp
from tests.support.clients import TRANSPORTS, Load, Refused, predict
from tests.support.server import free_port, wait_until

torch = pytest.importorskip("torch")

from tests.support.torch_models import eager, noise, save  # noqa: E402

needs_gpu = pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")
IMAGES = [noise(rows, 3, 64, 64, seed=seed) for seed, rows in enumerate([1, 1, 1, 2, 3, 1, 5])]
CONFIG = """feed_var { name: "x" alias_name: "image" feed_type: 1 shape: 3 shape: 64 shape: 64 }
fetch_var { name: "output_0" alias_name: "scores" fetch_type: 1 }"""


def classifier(seed: int):
    torch.manual_seed(seed)
    nn = torch.nn
    blocks = [nn.Sequential(nn.Conv2d(n, 32, 3, 2), nn.BatchNorm2d(32), nn.ReLU()) for n in (3, 32)]
    return nn.Sequential(*blocks, nn.AdaptiveMaxPool2d(2), nn.Flatten(), nn.Linear(128, 10)).eval()


def write(folder, model, how="trace", config=CONFIG):
    folder.mkdir(exist_ok=True)
    save(folder, model, how, IMAGES[3])
    (folder / "serving_server_conf.prototxt").write_text(config)
    return folder


def classifying_load(port, models: dict, atol: float):
    """`models` gains versions as they go live. Answers are checked afterwards, by `check`."""
    answers = []

    def step(client, number):
        index = number % len(IMAGES)
        answer = client.predict({"image": IMAGES[index]})
        answers.append((answer.version, index, answer["scores"]))

    def check():
        expected = {
            (v, i): eager(model, image) for v, model in models.items() for i, image in enumerate(IMAGES)
        }
        assert {version for version, *_ in answers} == set(models)
        for version, index, scores in answers:
            np.testing.assert_allclose(scores, expected[version, index], atol=atol, strict=True)

    return Load(port, step, clients=9), check


@pytest.mark.parametrize("how", ["trace", "export"])
@pytest.mark.slow
def test_a_torch_model_is_served_and_swapped(serve, tmp_path, how):
    folder = write(tmp_path / "model", classifier(1), how)
    server = serve(folder)
    models = {server.first_version: classifier(1)}
    load, check = classifying_load(server.port, models, atol=1e-4)
    with load:
        stamp(write(folder, classifier(2), how))
        models[server.next_live()] = classifier(2)
        load.wait_for_more()
    assert load.failures == []
    check()


class Named(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"doubled": 2 * x, "total": x.sum(1)}


def test_torchscript_without_a_config_learns_from_its_first_request(serve, tmp_path):
    (tmp_path / "model").mkdir()
    save(tmp_path / "model", Named())
    server = serve(tmp_path / "model")
    assert server.workers()[0]["probed"] is False
    x = noise(2, 4)
    for transport in TRANSPORTS:
        answer = predict(server.port, {"x": x}, transport=transport)
        np.testing.assert_allclose(answer["total"], x.sum(1), atol=1e-6)
        np.testing.assert_array_equal(answer["doubled"], 2 * x)
    with pytest.raises(Refused, match=r"400.*no output 'typo'"):
        predict(server.port, {"x": x}, ["typo"])
    wait_until(lambda: any(worker["settled"] for worker in server.workers()))


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize(
    ("how", "flags", "atol"),
    [
        ("trace", ["--gpu_ids", "0,0"], 5e-3),
        ("export", ["--gpu_ids", "0,0", "--swap", "rolling", "--precision", "fp16"], 2e-2),
    ],
)
def test_two_workers_on_a_card_are_sped_up_swapped_and_measured(serve, tmp_path, how, flags, atol):
    folder = write(tmp_path / "model", classifier(1), how)
    metrics_port = free_port()
    server = serve(folder, *flags, "--enable_prometheus", "--prometheus_port", metrics_port)
    settle(server, {"image": IMAGES[0]})
    models = {server.first_version: classifier(1)}
    load, check = classifying_load(server.port, models, atol)
    with load:
        stamp(write(folder, classifier(2), how))
        models[server.next_live()] = classifier(2)
        load.wait_for_more(10)
    assert load.failures == []
    check()
    workers = server.workers()
    assert [worker["device"] for worker in workers] == ["gpu:0", "gpu:0"]
    assert all("cuda_graphs" in worker["setup"] and worker["max_batch_rows"] == 32 for worker in workers)
    assert all(worker["drift"] > 0 for worker in workers if "fp16" in flags)
    assert server.status()["gpus"][0]["memory_used_bytes"] > 1 << 30
    assert (
        'hotserve_gpu_utilisation{gpu="0"}' in requests.get(f"http://127.0.0.1:{metrics_port}/metrics").text
    )


class Lookup(torch.nn.Module):
    """An index out of range is a device-side assertion, and the branch defeats capture."""

    def __init__(self) -> None:
        super().__init__()
        self.table = torch.nn.Embedding.from_pretrained(torch.arange(40.0).reshape(10, 4))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows = self.table(x)
        return rows if bool(rows.sum() >= 0) else -rows


LOOKUP_CONFIG = 'feed_var { name: "x" alias_name: "x" feed_type: 0 shape: 8 }'


@pytest.mark.gpu
@needs_gpu
def test_an_uncapturable_model_serves_and_a_cuda_fault_fails_one_request(serve, tmp_path):
    server = serve(write(tmp_path / "model", Lookup(), "script", LOOKUP_CONFIG), "--gpu_ids", "0")
    worker = settle(server, {"x": np.arange(8)[None]})
    assert "cuda_graphs" not in worker["setup"] and any("cuda_graphs:" in note for note in worker["notes"])

    def step(client, number):
        assert client.predict({"x": np.full((1, 8), number % 10)})["output_0"][0, 0, 0] == number % 10 * 4

    with Load(server.port, step, clients=6) as load:
        with pytest.raises(Refused, match="500"):
            predict(server.port, {"x": np.full((1, 8), 99)})
        load.wait_for_more()
    assert load.failures == []
    assert "device fault" in server.log


_HOG = """import sys, torch
held = torch.empty(torch.cuda.mem_get_info()[0] - (500 << 20), dtype=torch.uint8, device="cuda")
print(flush=True)
sys.stdin.read()"""


@pytest.mark.gpu
@needs_gpu
def test_a_version_that_does_not_fit_is_postponed_until_it_does(serve, tmp_path):
    folder = write(tmp_path / "model", classifier(1))
    server = serve(folder, "--gpu_ids", "0")
    large = classifier(2).extend([torch.nn.Linear(10, 16000), torch.nn.Linear(16000, 16000)])
    write(folder, large)
    settle(server, {"image": IMAGES[0]})
    before = predict(server.port, {"image": IMAGES[0]})["scores"]
    with subprocess.Popen([sys.executable, "-c", _HOG], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as hog:
        hog.stdout.readline()
        stamp(folder)
        server.expect("is postponed: two versions do not fit on gpu:0.*--swap rolling.*serves on")
        np.testing.assert_array_equal(predict(server.port, {"image": IMAGES[0]})["scores"], before)
    server.next_live()
    assert predict(server.port, {"image": IMAGES[0]})["scores"].shape == (1, 16000)


@pytest.mark.parametrize("visible", ["", pytest.param("0", marks=[pytest.mark.gpu, needs_gpu])])
def test_a_card_that_is_not_visible_is_an_error(serve, tmp_path, visible):
    folder = write(tmp_path / "model", classifier(1))
    server = serve(folder, "--gpu_ids", len(visible), wait=False, env={"CUDA_VISIBLE_DEVICES": visible})
    assert server.wait() == 1 and "GPU" in server.lines[-1]
