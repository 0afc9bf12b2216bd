"""Reads images with Paddle alone, without a server, and prints a JSON list of their texts."""

import argparse
import json
from pathlib import Path

import stages
from paddle import inference


def load(folder):
    (params,) = folder.glob("*.pdiparams")
    (graph,) = [*folder.glob("*.pdmodel")] or [params.with_suffix(".json")]
    config = inference.Config(str(graph), str(params))
    config.disable_glog_info()
    predictor = inference.create_predictor(config)

    def run(x):
        predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(x)
        predictor.run()
        return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()

    return run


def read(image, models, characters):
    boxes = stages.find_boxes(models["det"](stages.detector_input(image)), image)
    lines = [stages.crop(image, box) for box in boxes]
    if lines:
        lines = stages.turn_upright(lines, models["cls"](stages.classifier_input(lines)))
    return "\n".join(
        stages.read_text(models["rec"](stages.recogniser_input(line)), characters) for line in lines
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder with the det, cls and rec models in it")
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument(
        "--characters", type=Path, help="the recogniser's list (default: found in that folder)"
    )
    flags = parser.parse_args()
    models = {kind: load(folder) for kind, folder in stages.find_models(flags.models).items()}
    characters = stages.read_characters(flags.characters or stages.find_characters(flags.models))
    images = [stages.decode(path.read_bytes()) for path in flags.images]
    for index, image in enumerate(images):
        if image is None:
            raise SystemExit(f"{flags.images[index]} is not an image")
    print(json.dumps([read(image, models, characters) for image in images], ensure_ascii=False))
