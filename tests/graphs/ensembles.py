"""Small Python steps, and ensembles of them."""

from tests.support.triton import write_model


def tensors(side: str, names: str, more: str = "") -> str:
    return "".join(
        f'{side} {{ name: "{name}" data_type: TYPE_FP32 dims: 2 {more} }}\n' for name in names.split()
    )


def write_step(repository, name, body, takes="x", more="", version=1):
    """`body` answers `request`, whose first input is `x`, with `reply(y)`."""
    code = f"""
import os, time
import numpy as np
import triton_python_backend_utils as pb

def reply(y):
    return pb.InferenceResponse([pb.Tensor("y", np.asarray(y, "float32"))])

def await_file(path, request):
    while not (os.path.exists(path) or request.is_cancelled()):
        time.sleep(0.005)

def answer(request, requests, x, *others):
    {body}

class TritonPythonModel:
    def execute(self, requests):
        given = [[own.as_numpy() for own in sorted(each.inputs(), key=pb.Tensor.name)] for each in requests]
        answers = [answer(each, requests, *arrays) for each, arrays in zip(requests, given)]
        return answers if any(answers) else None
"""
    config = f'backend: "python" max_batch_size: 8\n{tensors("input", takes)}{tensors("output", "y")}{more}'
    write_model(repository, name, config, {f"{version}/model.py": code})


def write_ensemble(repository, name, *steps, outputs="out", more="", rows=4):
    """A step is "model own=shared ... > shared", where the last is what its `y` is called."""
    written = []
    for step in steps:
        (model, *pairs), gives = step.split(">")[0].split(), step.split(">")[1].strip()
        maps = "".join('input_map {{ key: "{}" value: "{}" }} '.format(*pair.split("=")) for pair in pairs)
        maps += f'output_map {{ key: "y" value: "{gives}" }}'
        written.append(f'step {{ model_name: "{model}" model_version: -1 {maps} }}')
    config = f'platform: "ensemble" max_batch_size: {rows}\n'
    config += tensors("input", "x") + tensors("output", outputs, more)
    write_model(repository, name, f"{config}ensemble_scheduling {{ {' '.join(written)} }}")
    (repository / name / "1").mkdir(exist_ok=True)
