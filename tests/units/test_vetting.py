"""Vetting's judgement, on engines made of numpy functions that err in chosen ways."""

import numpy as np
import pytest

from serving.core.errors import ContentFault
from serving.core.options import EngineOptions, Setup
from serving.core.spec import DYNAMIC, ModelSpec, TensorSpec
from serving.core.tensor import Tensor
from serving.engines.base import Runner, TensorEngine
from serving.vetting.evidence import Evidence, Probe
from serving.vetting.trial import Trial
from serving.vetting.tuning import Tuner, gather_evidence

X = np.random.default_rng(0).uniform(1, 2, (1, 8)).astype("float32")
PLAIN = Setup("torch")


class Function(TensorEngine, Runner):
    spec = ModelSpec((TensorSpec("x", "float32", (DYNAMIC, 8)),), (TensorSpec("y"),))

    def __init__(self, function, seconds: float = 1.0) -> None:
        self.function, self.seconds = function, seconds

    def new_runner(self):
        return self

    def run(self, inputs):
        return {"y": Tensor(self.function(inputs["x"].array).astype("float32"))}


@pytest.fixture(autouse=True)
def stated_timings(monkeypatch):
    monkeypatch.setattr(Trial, "seconds", lambda trial, *_: trial.engine.seconds)


def evidence_for(function):
    reference = Trial(PLAIN, Function(function), EngineOptions())
    inputs = {"x": Tensor(X)}
    return reference, gather_evidence(reference, [Probe(inputs, reference.runner.run(inputs))])


def tune(engines: dict[str, Function], gpu=None, base=PLAIN, others=(), suggested=None):
    def load(setup):
        if str(setup) not in engines:
            raise ContentFault("it cannot be applied")
        return engines[str(setup)]

    reference, evidence = evidence_for(np.square)
    return Tuner(reference, evidence, EngineOptions(gpu=gpu), load).tune(base, others, suggested)[1]


@pytest.mark.parametrize(
    ("function", "seconds", "note"),
    [
        (lambda x: x * x * (1 + 1e-6), 0.5, None),
        (lambda x: x * x, 1.0, "it is no faster"),
        (lambda x: x * x * (1 + 5e-5), 0.5, "too near the limit"),
        (lambda x: x * x * 1.001, 0.5, "off by 0.001"),
        (lambda x: x * np.abs(x), 0.5, "off by 2"),  # right on the real request alone
        (lambda x: x * x * np.nan, 0.5, "NaN"),
        (lambda x: (x * x)[:, :4], 0.5, "shape"),
    ],
)
def test_a_faster_engine_must_match_and_win(function, seconds, note):
    plan = tune({"openvino": Function(function, seconds)}, others=["openvino"])
    assert plan.setup.engine == ("torch" if note else "openvino")
    assert note is None or note in plan.notes[0]


@pytest.mark.parametrize("gpu", [None, 0])
def test_an_engine_that_is_right_only_on_single_rows_never_gets_a_batch(gpu):
    reverses_rows = Function(lambda x: (x * x)[::-1], 0.5)
    plan = tune({"openvino": reverses_rows}, gpu, others=["openvino"])
    assert (plan.setup.engine, plan.max_rows) == (("openvino", 1) if gpu is None else ("torch", 32))


def test_each_gpu_step_is_judged_on_its_own_and_inherited():
    engines = {
        "torch+fused": Function(lambda x: x * x * 1.001, 0.5),
        "torch+fused+cuda_graphs+channels_last": Function(np.square, 0.2),
        "torch+fused+cuda_graphs": Function(np.square, 0.1),
    }
    plan = tune(engines, gpu=0)
    assert (plan.setup.steps, plan.max_rows) == (("fused", "cuda_graphs"), 32)
    assert plan.notes == ("not torch+fused+cuda_graphs+channels_last: it is no faster",)

    only_the_last = {"torch+fused+cuda_graphs": engines.pop("torch+fused+cuda_graphs")}
    assert tune(only_the_last, gpu=0, suggested=plan).setup == plan.setup
    fallback = tune(engines, gpu=0, suggested=plan)
    assert fallback.setup.steps == ("fused",)
    assert "not torch+fused+cuda_graphs: it cannot be applied" in fallback.notes


def test_a_lower_precision_reports_its_drift_and_may_not_overflow():
    half = Setup("torch", "fp16")
    assert tune({"torch+fp16": Function(lambda x: x * x * 1.2)}, 0, half).drift == pytest.approx(
        0.2, rel=1e-3
    )
    with pytest.raises(ContentFault, match="NaN or infinity"):
        tune({"torch+fp16": Function(lambda x: x * np.inf)}, 0, half)


@pytest.mark.parametrize("function", [lambda x: x * 1e-5, lambda x: x[:0], lambda x: x * 1e-3 + 7])
def test_empty_or_near_constant_outputs_prove_nothing(function):
    assert evidence_for(function)[1].unproven_output() == "y"
    assert evidence_for(np.square)[1].unproven_output() is None


def test_an_output_whose_length_follows_the_values_is_evidence():
    def probe(inputs: int, outputs: int) -> Probe:
        return Probe({"x": Tensor(np.ones(inputs, "float32"))}, {"y": Tensor(np.ones(outputs, "float32"))})

    assert Evidence([probe(9, 2), probe(9, 3)], []).unproven_output() is None
    assert Evidence([probe(2, 2), probe(3, 3)], []).unproven_output() == "y"
