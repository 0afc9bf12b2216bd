"""A tensor engine as hosted code, which it must be to get a sequence's control inputs and state."""

from collections.abc import Callable, Sequence

from serving.core.declaration import Declaration
from serving.core.errors import InternalError, ServingError
from serving.core.rows import batch_kind, split_rows
from serving.core.runtime import Job
from serving.core.tensor import Tensors, stack_rows
from serving.dialects.triton.python_backend.sender import Select
from serving.dialects.triton.sequence_model import NullJob


class TensorModel:
    """An engine that is not `pure` may keep state of its own by row, so nothing is run twice on it."""

    def __init__(
        self, run: Callable[[Tensors], Tensors], pure: bool, declaration: Declaration, select: Select
    ) -> None:
        self.declaration = declaration
        self._run = run
        self._pure = pure
        self._select = select

    def run(self, jobs: Sequence[Job]) -> None:
        kinds = {batch_kind(job.inputs)[0] for job in jobs}
        if len(jobs) > 1 and (len(kinds) > 1 or None in kinds):  # states may have grown to unequal sizes
            self._run_apart(jobs)
            return
        try:
            answers = self._answers([job.inputs for job in jobs])
        except ServingError as error:
            if self._pure and len(jobs) > 1:
                self._run_apart(jobs)
            else:
                for job in jobs:
                    job.end(error)
            return
        for job, outputs in zip(jobs, answers, strict=True):
            try:
                job.reply(self._select(job, outputs))
            except ServingError as error:
                job.end(error)

    def report(self) -> bytes:
        return b""

    def close(self) -> None: ...

    def _run_apart(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if not isinstance(job, NullJob):
                self.run([job])

    def _answers(self, parts: Sequence[Tensors]) -> list[Tensors]:
        outputs = self._run(stack_rows(parts))
        if len(parts) == 1:
            return [outputs]
        if (answers := split_rows(outputs, [batch_kind(part)[1] for part in parts])) is None:
            raise InternalError("the model's outputs do not have one row for each request of the batch")
        return answers
