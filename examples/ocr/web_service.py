"""Serves PP-OCR: a base64 image in, its lines of text and their boxes out."""

import argparse
import base64
import binascii
import json
from pathlib import Path

import stages
import yaml

from serving.pipeline import Op, WebService

NOT_AN_IMAGE = 51  # err_no 50 to 99 are a service's own

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("models", type=Path, help="a folder with the det, cls and rec models in it")
parser.add_argument("--characters", type=Path, help="the recogniser's list (default: found in that folder)")
parser.add_argument("--config", type=Path, default=Path(__file__).with_name("config.yml"))
flags = parser.parse_args()


def only(mapping):
    (value,) = mapping.values()
    return value


class Detect(Op):
    def preprocess(self, input_dicts, data_id, log_id):
        try:
            image = stages.decode(base64.b64decode(only(input_dicts).get("image", "")))
        except (binascii.Error, ValueError):
            image = None
        if image is None:
            return {}, True, NOT_AN_IMAGE, "the key `image` must hold an image file, in base64"
        only(input_dicts)["pixels"] = image  # not on `self`, which all the requests of a batch share
        return {"x": stages.detector_input(image)}, False, None, ""

    def postprocess(self, input_dicts, fetch_dict, data_id, log_id):
        image = only(input_dicts)["pixels"]
        boxes = stages.find_boxes(only(fetch_dict), image)
        lines = [stages.crop(image, box) for box in boxes]
        return (
            {"count": len(boxes), "boxes": [box.astype(int).tolist() for box in boxes], "lines": lines},
            None,
            "",
        )


class Classify(Op):
    def preprocess(self, input_dicts, data_id, log_id):
        lines = only(input_dicts)["lines"]
        return {"x": stages.classifier_input(lines)} if lines else {}, not lines, None, ""

    def postprocess(self, input_dicts, fetch_dict, data_id, log_id):
        found = only(input_dicts)
        if found["count"]:
            found["lines"] = stages.turn_upright(found["lines"], only(fetch_dict))
        return found, None, ""


class Recognise(Op):
    def init_op(self):
        self.characters = stages.read_characters(flags.characters or stages.find_characters(flags.models))

    def preprocess(self, input_dicts, data_id, log_id):
        feeds = [{"x": stages.recogniser_input(line)} for line in only(input_dicts)["lines"]]
        return feeds, not feeds, None, ""

    def postprocess(self, input_dicts, fetch_dicts, data_id, log_id):
        texts = [stages.read_text(only(each), self.characters) for each in fetch_dicts]
        return {"text": "\n".join(texts), "boxes": json.dumps(only(input_dicts)["boxes"])}, None, ""


class Ocr(WebService):
    def get_pipeline_response(self, read_op):
        detect = Detect(name="det", input_ops=[read_op])
        classify = Classify(name="cls", input_ops=[detect])
        return Recognise(name="rec", input_ops=[classify])


config = yaml.safe_load(flags.config.read_bytes())
for kind, folder in stages.find_models(flags.models).items():
    config["op"][kind]["local_service_conf"]["model_config"] = str(folder)
service = Ocr(name="ocr")
service.prepare_pipeline_config(yml_dict=config)
service.run_service()
