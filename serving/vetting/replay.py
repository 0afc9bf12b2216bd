"""Runs a release's examples and the live version's requests on a candidate, and judges the answers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from serving.channel.control import Checks, Load
from serving.channel.data import pack_answer, unpack_answer, unpack_request
from serving.core.errors import ContentFault, Incompatible, LoadError, ServingError, Unfit
from serving.core.request import Request
from serving.core.signature import Signature, matches_shape
from serving.core.tensor import Tensors
from serving.vetting.drift import Answer, check_for_nan, check_outputs, measure_drift
from serving.vetting.examples import read_examples

_EXAMPLE_TOLERANCE = 1e-3  # its publisher may have run it on other hardware, and written few digits


class Candidate(ABC):
    signature: Signature

    @abstractmethod
    def run(self, request: Request, inputs: Tensors) -> Answer:
        """Raises `ServingError` if the model fails the request."""

    def answer(self, request: Request) -> Answer:
        """Raises `Incompatible` if the request does not fit the signature, and else `Unfit` if it fails."""
        try:
            inputs = self.signature.bind(request)
        except ServingError as error:
            raise Incompatible(str(error)) from None
        try:
            return self.run(request, inputs)
        except ServingError as error:
            given = [own for own in self.signature.spec.inputs if own.name in inputs]
            # Paddle's sizes are checked only by its engine.
            fits = all(
                matches_shape(own, inputs[own.name].array.shape)
                for own in given
                if own.shape is not None and len(own.shape) == inputs[own.name].array.ndim
            )
            raise (Unfit if fits else Incompatible)(str(error)) from None

    def must_answer(self, request: Request, what: str) -> Answer:
        try:
            return self.answer(request)
        except (Incompatible, Unfit) as failure:
            raise ContentFault(f"it fails {what}: {failure}") from None


class Replayed(NamedTuple):
    answers: list[bytes | None]
    drift: float | None


def run_examples(candidate: Candidate, order: Load, least_tolerance: float) -> None:
    for example in read_examples(Path(order.folder), order.files, candidate.signature.spec):
        outputs = candidate.must_answer(example.request, f"its example {example.name}")
        example.check(outputs, max(_EXAMPLE_TOLERANCE, least_tolerance))


def replay(candidate: Candidate, order: Load) -> Replayed:
    answers: list[Answer | None] = []
    failures: list[LoadError] = []
    for recording in order.samples:
        try:
            answers.append(candidate.answer(unpack_request(recording.request)))
        except (Incompatible, Unfit) as failure:
            answers.append(None)
            failures.append(type(failure)(f"it fails a request that the live version ran: {failure}"))
    drift = None
    if order.checks is not None:
        recorded = (unpack_answer(recording.answer) for recording in order.samples)
        pairs = [(live, given) for live, given in zip(recorded, answers, strict=True) if given is not None]
        drift = _judge(pairs, failures, order.checks, order.samples_are_real)
    return Replayed([None if given is None else pack_answer(given) for given in answers], drift)


def _judge(
    pairs: Sequence[tuple[Answer, Answer]], failures: list[LoadError], checks: Checks, are_real: bool
) -> float | None:
    """What no promotion can excuse comes first, so that the verdict never offers one in vain."""
    for failure in failures:
        if isinstance(failure, Unfit):
            # An invented request may be one that no client sends.
            if are_real:
                raise failure
            if not checks.promoted:
                raise Incompatible(str(failure))
    for live, given in pairs:
        check_for_nan(live, given)
    drift, output = measure_drift(pairs) or (None, "")
    if checks.promoted:
        return drift
    if failures:
        raise failures[0]
    for live, given in pairs:
        check_outputs(live, given, are_real)
    if drift is not None and checks.max_drift is not None and drift > checks.max_drift:
        raise Incompatible(
            f"output {output!r} drifts by {drift:.3g} from the live version's, "
            f"and the most allowed is {checks.max_drift:g}"
        )
    return drift
