"""A chain of Paddle models, as Paddle Serving's clients and flags know it."""

import numpy as np
import pytest

from serving.dialects.paddle.settings import build_parser, read_settings, server_config
from tests.support.clients import TRANSPORTS, predict
from tests.support.models import LINEAR_WEIGHTS, write_chain

STAGES = ("--op", "GeneralReaderOp:0", "GeneralInferOp", "GeneralInferOp", "GeneralResponseOp:0")


def settings(*flags: str):
    return read_settings(server_config(build_parser("serve").parse_args(flags)))


def test_it_answers_with_the_last_models_outputs_and_engine_name(serve, tmp_path):
    server = serve(write_chain(tmp_path, 3.0), *STAGES, wait=False)
    server.expect(r"graph 'centre\+price': version \w+ is live")
    x = np.arange(26, dtype="float32").reshape(2, 13)
    for transport in TRANSPORTS:
        answer = predict(server.port, {"x": x}, ["price"], transport)
        np.testing.assert_allclose(answer["price"], (x - x.mean(axis=0)) @ LINEAR_WEIGHTS + 3, rtol=1e-5)
        assert answer.message.outputs[0].engine_name == "GeneralInferOp_1"


def test_each_model_has_its_own_cards():
    models = settings("--model", "a", "b", "--gpu_ids", "0,1", "2").models
    assert [[slot.gpu for slot in model.slots] for model in models] == [[0, 1], [2]]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("ocr_det_model", "ocr_rec_model"), "examples/ocr"),
        (("det", "rec", "--op", "GeneralDetectionOp", "GeneralInferOp"), "examples/ocr"),
        (("a", "b", "c", *STAGES), "2 GeneralInferOp stage.s., for 3 model"),
    ],
)
def test_stages_that_it_lacks_are_refused(flags, words):
    with pytest.raises(ValueError, match=words):
        settings("--model", *flags)
