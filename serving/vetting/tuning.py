"""Finds the fastest way to run a model that still gives the reference engine's answers."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from serving.channel.control import Plan
from serving.core.errors import ContentFault, DeviceFault, EnvironmentFault
from serving.core.options import EngineName, EngineOptions, Setup
from serving.core.rows import batch_kind
from serving.core.tensor import Tensors, copy_tensors
from serving.engines.base import TensorEngine
from serving.engines.catalog import optional_steps
from serving.vetting.evidence import USUAL_CPU_ERROR, Evidence, Probe, overflows, tolerance
from serving.vetting.probes import shifted, very_different
from serving.vetting.trial import Trial

# Of the best so far. A step of one engine stays unless it clearly loses, since a GPU's timings are noisy.
_ENGINE_MUST_COST_UNDER = 0.97
_STEP_MUST_COST_UNDER = 1.05
_BATCH_MUST_COST_UNDER = 0.85  # of its rows alone: a batch also delays its first request
_BATCH_IS_NO_FASTER = "not batched: a batch is no faster here"
_SLOW_SECONDS = 0.005  # such a model keeps that verdict from its predecessor, to shorten the swap
_MAX_GROUP = 3
_ONE_LANE_UNDER_SECONDS = 100e-6  # threads would only fight over the GIL


def gather_evidence(reference: Trial, probes: Sequence[Probe]) -> Evidence:
    """The probes, and other inputs of the first one's shapes."""

    def answers(invented: Sequence[Tensors]) -> Iterator[Probe]:
        for inputs in invented:
            try:
                yield Probe(inputs, copy_tensors(reference.run(inputs)))
            except (DeviceFault, MemoryError):
                raise
            except Exception:
                continue

    example = probes[0].inputs
    return Evidence([*probes, *answers(shifted(example))], list(answers(very_different(example))))


class Tuner:
    def __init__(
        self,
        reference: Trial,
        evidence: Evidence,
        options: EngineOptions,
        load: Callable[[Setup], TensorEngine],
    ) -> None:
        self._reference = reference
        self._evidence = evidence
        self._options = options
        self._load = load
        self._on_gpu = options.gpu is not None
        self._example: Tensors = evidence.probes[0].inputs
        self._kind, self._example_rows = batch_kind(self._example)
        stackable = [probe for probe in evidence.probes if batch_kind(probe.inputs)[0] == self._kind]
        # The example, and the last ones, which are the very different ones.
        self._group = stackable[:1] + stackable[1:][1 - _MAX_GROUP :]
        self._max_rows = 1
        self._notes: list[str] = []

    def tune(self, base: Setup, engines: Sequence[EngineName], suggested: Plan | None) -> tuple[Trial, Plan]:
        if self._on_gpu:  # first, since the steps prepare for batches and are timed on them
            self._allow_batches(self._reference)
        best = None
        steps = optional_steps(base, self._options)
        last = suggested.setup if suggested else None
        if last and last.steps and replace(last, steps=()) == base:
            # Searching the steps takes many loads, and a new version rarely changes the outcome.
            best = self._attempt(last, math.inf)
        if best is None:
            best = self._required(base)
            for engine in engines:
                best = (
                    self._attempt(replace(base, engine=engine), _ENGINE_MUST_COST_UNDER * self._cost(best))
                    or best
                )
            for step in steps:
                setup = replace(best.setup, steps=(*best.setup.steps, step))
                best = self._attempt(setup, _STEP_MUST_COST_UNDER * self._cost(best)) or best
        if not self._on_gpu:
            self._batch_on_the_cpu(best, suggested)
        return best, self._plan(best)

    def _required(self, setup: Setup) -> Trial:
        """The set-up that the operator asked for. A lower precision may drift, but not break."""
        if setup == self._reference.setup:
            return self._reference
        trial = self._measure(setup)
        if setup.precision == "fp32":
            if trial.error > tolerance("fp32", self._on_gpu):
                raise ContentFault(f"{setup} does not match {self._reference.setup}: {_off_by(trial.error)}")
        elif any(overflows(trial.runner.run(probe.inputs), probe) for probe in self._evidence.lifelike):
            raise ContentFault(f"in {setup.precision} it gives NaN or infinity where in fp32 it does not")
        return trial

    def _allow_batches(self, trial: Trial) -> bool:
        if reason := self._why_not_batch(trial):
            self._notes.append(f"not batched: {reason}")
        else:
            self._max_rows = self._options.max_batch_rows
        return reason is None

    def _why_not_batch(self, trial: Trial) -> str | None:
        reference = self._reference
        if self._options.max_batch_rows == 1:
            return "the batch size is 1"
        if reference.engine.batch_hazard:
            return f"its outputs may not have one row for each input ({reference.engine.batch_hazard})"
        if self._kind is None or len(self._group) < 2:
            return "its inputs cannot be stacked"
        if any(spec.shape and spec.shape[0] >= 0 for spec in reference.engine.spec.inputs):
            return "it declares a fixed batch size"
        try:
            error = trial.error_together(self._evidence, self._group)
        except (DeviceFault, MemoryError):
            raise
        except Exception as failure:
            return f"it fails on a batch ({failure})"
        return (
            "its rows are not independent" if error > tolerance(trial.setup.precision, self._on_gpu) else None
        )

    def _measure(self, setup: Setup) -> Trial:
        trial = Trial(setup, self._load(setup), self._options)
        trial.runner.prepare(self._example, self._max_rows)
        errors = trial.errors_alone(self._evidence)
        trial.error = max(errors)
        trial.usual_error = statistics.median(errors[: len(self._evidence.lifelike)])
        if self._max_rows > 1:
            trial.error = max(trial.error, trial.error_together(self._evidence, self._group))
        return trial

    def _attempt(self, setup: Setup, cost_to_beat: float) -> Trial | None:
        try:
            trial = self._measure(setup)
        except (DeviceFault, MemoryError):
            raise
        except Exception as failure:
            if isinstance(failure, EnvironmentFault) and self._on_gpu:
                raise  # out of memory, which a slower set-up would only hide
            self._notes.append(f"not {setup}: {failure}")
            return None
        if trial.error > tolerance(setup.precision, self._on_gpu):
            self._notes.append(f"not {setup}: {_off_by(trial.error)}")
        elif not self._on_gpu and setup.precision == "fp32" and trial.usual_error > USUAL_CPU_ERROR:
            self._notes.append(f"not {setup}: {_off_by(trial.usual_error)}, too near the limit")
        elif math.isfinite(cost_to_beat) and self._cost(trial) > cost_to_beat:
            self._notes.append(f"not {setup}: it is no faster")
        else:
            return trial
        return None

    def _cost(self, trial: Trial) -> float:
        """On a GPU, a lone request and a full batch count alike: different steps speed each up."""
        alone = trial.seconds(self._example)
        copies = self._max_rows // max(self._example_rows, 1)
        return (
            math.sqrt(alone * trial.seconds(self._example, copies)) if self._on_gpu and copies > 1 else alone
        )

    def _batch_on_the_cpu(self, best: Trial, suggested: Plan | None) -> None:
        """Judged last and on the chosen engine alone, since a swap waits for every run made here."""
        was_no_faster = suggested and suggested.setup == best.setup and _BATCH_IS_NO_FASTER in suggested.notes
        if was_no_faster and best.seconds(self._example) > _SLOW_SECONDS:
            self._notes.append(_BATCH_IS_NO_FASTER)
            return
        if not self._allow_batches(best):
            return
        best.runner.prepare(self._example, self._max_rows)
        copies = len(self._group) + 1  # as in the batch that has just been run
        alone, together = best.seconds(self._example), best.seconds(self._example, copies)
        if together > _BATCH_MUST_COST_UNDER * copies * alone:
            self._max_rows = 1
            self._notes.append(_BATCH_IS_NO_FASTER)

    def _plan(self, best: Trial) -> Plan:
        is_quick = not self._on_gpu and best.seconds(self._example) < _ONE_LANE_UNDER_SECONDS
        lanes = 1 if is_quick else self._options.lanes
        drift = best.error if math.isfinite(best.error) else 1.0
        notes = tuple(self._notes)
        return Plan(
            best.setup, self._max_rows, lanes, settled=True, drift=drift, notes=notes, is_quick=is_quick
        )


def _off_by(error: float) -> str:
    if math.isinf(error):
        return "its outputs differ in shape, in whole numbers, or by NaN or infinity"
    return f"its outputs are off by {error:.2g} of their range"
