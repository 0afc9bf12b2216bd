"""Wraps a model that has `sequence_batching`. The core gives each sequence a slot and keeps its order."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from serving.core.declaration import Declaration
from serving.core.errors import ServingError
from serving.core.request import Parameters, Scope, SequenceStep
from serving.core.runtime import HostedCode, Job, JobRequest
from serving.core.tensor import NamedTensor, Tensor, Tensors, copy_tensors
from serving.dialects.triton.details import read_details
from serving.dialects.triton.python_backend.sender import Select
from serving.dialects.triton.sequence_controls import Controls, blank, initial_state

_LONE_STEP = SequenceStep(0, start=True, end=True)


class _NullRequest:
    name = ""
    outputs: Sequence[str] = ()
    payload: bytes | None = None
    parameters: Parameters | None = None
    sequence: SequenceStep | None = None
    scope: Scope | None = None
    queue_timeout = 0.0
    deadline = math.inf


class NullJob:
    """Holds the place of a slot without a request. Its answer goes nowhere."""

    request: JobRequest = _NullRequest()
    cancelled = False

    def __init__(self, slot: int, inputs: Tensors) -> None:
        self.slot = slot
        self.inputs = inputs

    def reply(self, *_: object, **__: object) -> None: ...

    def end(self, *_: object, **__: object) -> None: ...

    def postpone(self) -> None: ...


class SequenceModel:
    def __init__(
        self, folder: Path, declaration: Declaration, select: Select, wrap: Callable[[Select], HostedCode]
    ) -> None:
        config, _, names = read_details(declaration.details)
        self._own_inputs, own_outputs = names or ({}, {})
        batching = config.sequence_batching
        self.declaration = declaration
        self._select = select
        self._controls = Controls(config)
        self._initial = initial_state(folder, config)
        self._state_inputs = {
            own_outputs.get(s.output_name, s.output_name): s.input_name for s in batching.state
        }
        self._states: dict[int, tuple[int | str, Tensors]] = {}  # by slot, with its sequence's key
        self._is_direct = config.max_batch_size > 0 and not batching.HasField("oldest")
        self._model = wrap(self._keep_state)

    def run(self, jobs: Sequence[Job]) -> None:
        ready = [job for job in jobs if self._add_inputs(job)]
        if ready:
            self._model.run(self._by_slot(ready) if self._is_direct else ready)

    def report(self) -> bytes:
        return self._model.report()

    def close(self) -> None:
        self._model.close()

    def _add_inputs(self, job: Job) -> bool:
        step = job.request.sequence or _LONE_STEP
        if step.start or job.slot not in self._states or self._states[job.slot][0] != step.key:
            self._states[job.slot] = step.key, dict(self._initial)
        try:
            # The model may change its inputs, and then fail.
            added = self._controls.tensors(step) | copy_tensors(self._states[job.slot][1])
        except ServingError as error:
            job.end(error)
            return False
        job.inputs |= self._as_the_model_knows(added)
        return True

    def _by_slot(self, jobs: Sequence[Job]) -> list[Job]:
        """With `direct`, a request's place in the batch is its slot."""
        taken = {job.slot: job for job in jobs}
        return [taken.get(slot) or self._null_job(slot, jobs[0]) for slot in range(max(taken) + 1)]

    def _null_job(self, slot: int, like: Job) -> Job:
        inputs = {name: Tensor(blank(own.array.shape, own.array.dtype)) for name, own in like.inputs.items()}
        return NullJob(slot, inputs | self._as_the_model_knows(self._controls.tensors(None)))

    def _as_the_model_knows(self, tensors: Tensors) -> Tensors:
        return {self._own_inputs.get(name, name): tensor for name, tensor in tensors.items()}

    def _keep_state(self, job: Job, outputs: Tensors) -> Sequence[NamedTensor]:
        if isinstance(job, NullJob):
            return ()
        key, state = self._states[job.slot]
        # A thread of the model may answer after the slot has gone to another sequence.
        if job.request.sequence is not None and job.request.sequence.key == key:
            kept = {name: outputs[output] for output, name in self._state_inputs.items() if output in outputs}
            state.update(copy_tensors(kept))
        return self._select(job, outputs)
