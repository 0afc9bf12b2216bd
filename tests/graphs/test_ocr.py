"""examples/ocr, on the real PP-OCR models."""

import json

import pytest
import yaml

from serving.pipeline import PipelineClient
from tests.server.helpers import stamp
from tests.support.clients import Load
from tests.support.pipeline import OCR, PipelineServer, as_text, copy_ocr_models, page, read_directly

# By their text without spaces, which the recogniser often misses in this font.
PAGES = {
    "Invoice2048\nThankyou": page(["Invoice 2048", "Thank you"], (256, 128)),
    "Fragilegoods": page(["Fragile goods"], (256, 64), upside_down=True),
    "": page([], (64, 64)),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return copy_ocr_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def ocr(models, tmp_path_factory):
    config = yaml.safe_load((OCR / "config.yml").read_text())
    with PipelineServer(
        OCR / "web_service.py", tmp_path_factory.mktemp("ocr"), config, models, name="ocr"
    ) as server:
        server.first_version = server.next_live()
        yield server


def test_it_reads_what_a_direct_run_reads(ocr, models, tmp_path):
    answers = [ocr.ask(image=as_text(image)) for image in PAGES.values()]
    texts = [each["text"] for each in answers]
    assert texts == read_directly(models, [*PAGES.values()], tmp_path)
    assert [text.replace(" ", "") for text in texts] == [*PAGES]
    assert [len(json.loads(each["boxes"])) for each in answers] == [2, 1, 0]


@pytest.mark.parametrize("values", [{}, {"image": "no base64"}, {"image": as_text(b"no image")}])
def test_what_is_no_image_is_refused(ocr, values):
    assert ocr.ask(**values)["err_no"] == 51


def test_a_swap_under_load_changes_no_text(ocr, models):
    client, pages = PipelineClient(), list(PAGES.items())
    client.connect([f"127.0.0.1:{ocr.rpc_port}"])

    def step(_, number):
        text, image = pages[number % len(pages)]
        response = client.predict({"image": as_text(image)})
        assert response.err_no == 0, response.err_msg
        assert response.value[0].replace(" ", "") == text

    with Load(ocr.port, step, clients=2, transports=["proto"]) as load:
        config = 'feed_var { name: "x" alias_name: "x" feed_type: 1 shape: 3 }'
        (models / "cls/serving_server_conf.prototxt").write_text(config)
        stamp(models)
        version = ocr.next_live()
        load.wait_for_more()
    client.close()
    assert load.failures == []
    assert ocr.post({}).headers["x-model-version"] == version != ocr.first_version
