"""Runs a tensor model on its reference engine: examples, samples and, failing those, an invented request."""

from collections.abc import Callable
from typing import NamedTuple

from serving.channel.control import Load, Recording
from serving.channel.data import pack_answer, pack_request
from serving.core.declaration import Declaration
from serving.core.errors import (
    DeviceFault,
    EnvironmentFault,
    Incompatible,
    InternalError,
    InvalidRequest,
    Unfit,
    Unprobed,
)
from serving.core.request import Request
from serving.core.rows import batch_kind
from serving.core.spec import ModelFiles, ModelSpec, TensorSpec
from serving.core.tensor import NAME_BY_DTYPE, Tensors, copy_tensors
from serving.dialects.table import runtime_of, signature_of
from serving.vetting.drift import Answer
from serving.vetting.evidence import Probe
from serving.vetting.probes import invent_requests
from serving.vetting.replay import Candidate, Replayed, replay, run_examples


class Runs(NamedTuple):
    probes: list[Probe]
    are_real: bool
    replayed: Replayed
    synthetic: list[Recording]


class TensorModel(Candidate):
    """Keeps what it runs, as probes for the faster set-ups."""

    def __init__(self, run: Callable[[Tensors], Tensors], spec: ModelSpec, files: ModelFiles) -> None:
        self.probes: list[Probe] = []
        self._run = run
        self._inputs = spec.inputs
        self._files = files
        self._declare(spec)

    def _declare(self, spec: ModelSpec) -> None:
        self.declaration: Declaration = runtime_of(self._files.dialect).declare(self._files, spec)
        self.signature = signature_of(self.declaration)

    def learn_outputs(self, outputs: Tensors) -> None:
        """Completes the signature of a model that shows its outputs only by running."""
        if not self.signature.spec.outputs:
            found = (TensorSpec(name, NAME_BY_DTYPE[tensor.array.dtype]) for name, tensor in outputs.items())
            self._declare(ModelSpec(self._inputs, tuple(found)))

    def run(self, request: Request, inputs: Tensors) -> Answer:
        inputs = copy_tensors(inputs)
        try:
            outputs = copy_tensors(self._run(inputs))
        except (DeviceFault, MemoryError):
            raise
        except InternalError as error:  # not the request's fault, nor the version's
            raise EnvironmentFault(str(error)) from None
        except Exception as error:
            raise InvalidRequest(str(error)) from None
        self.learn_outputs(outputs)
        try:
            selected = self.signature.select(outputs, request.outputs)
        except InvalidRequest as error:
            raise Incompatible(str(error)) from None
        self.probes.append(Probe(inputs, outputs))
        return selected


def _unfitness(probe: Probe) -> tuple[bool, float, int]:
    """Tuning times the first probe, which should not be an empty request or a health check's tiny one."""
    _, rows = batch_kind(probe.inputs)
    size = sum(tensor.array.nbytes for tensor in probe.inputs.values())
    return not rows, -size / max(rows, 1), rows


def run_probes(model: TensorModel, order: Load, tolerance: float) -> Runs:
    run_examples(model, order, tolerance)
    examples = list(model.probes)
    replayed = replay(model, order)
    real = list(model.probes) if order.samples_are_real else examples
    synthetic = []
    if not (order.samples_are_real and any(replayed.answers)):
        synthetic = _invent(model, order) or [
            Recording(sample.request, answer)
            for sample, answer in zip(order.samples, replayed.answers, strict=True)
            if answer is not None
        ]
    if real:
        return Runs(sorted(real, key=_unfitness), True, replayed, synthetic)
    if not model.probes and order.checks is not None and not order.checks.promoted:
        raise Unprobed("no input could be invented for it, so it waits for a real request to be vetted on")
    return Runs(model.probes[-1:], False, replayed, synthetic)


def _invent(model: TensorModel, order: Load) -> list[Recording]:
    for request in () if order.cautious else invent_requests(model.signature.spec, order.files):
        try:
            return [Recording(pack_request(request), pack_answer(model.answer(request)))]
        except (Incompatible, Unfit):
            continue
    return []
