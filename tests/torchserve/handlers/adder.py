"""A BaseHandler without a torch model, which reads its own files."""

import json
from pathlib import Path

from ts.torch_handler.base_handler import BaseHandler


class Adder(BaseHandler):
    def initialize(self, context):
        folder = Path(context.system_properties["model_dir"])
        self.addend = int((folder / context.manifest["model"]["serializedFile"]).read_text())
        self.unit = (folder / "unit.txt").read_text()
        self.initialized = True

    def preprocess(self, data):
        return [int(row.get("data") or row.get("body")) for row in data]

    def inference(self, numbers):
        return [number + self.addend for number in numbers]

    def postprocess(self, sums):
        for index in range(len(sums)):
            self.context.set_response_content_type(index, "application/json")
        return [json.dumps({"sum": each, "unit": self.unit, "batch": len(sums)}) for each in sums]
