"""Runs a list of requests on a tensor engine, as one batch where that works."""

import contextlib
import threading
import time
from collections.abc import Sequence

from serving.core.errors import DeviceFault, InternalError, ServingError
from serving.core.rows import split_rows
from serving.core.tensor import Tensors, copy_tensors
from serving.engines.base import Runner
from serving.vetting.vet import Approved
from serving.worker.jobs import Job, send_outboxes


class BatchingEngine:
    _reference_turn = threading.Lock()  # the lanes share one reference runner

    def __init__(self, runner: Runner, approved: Approved) -> None:
        self._runner = runner
        self._reference = approved.reference
        self._model = approved.model

    def run(self, jobs: Sequence[Job]) -> None:
        if len(jobs) == 1 or not self._run_together(jobs):
            for job in jobs:
                job.batch_rows = job.rows
                self._run_alone(job)
                send_outboxes([job])  # the runner's next run may overwrite these outputs

    def _run_together(self, jobs: Sequence[Job]) -> bool:
        """False if the batch fails or its rows cannot be told apart. Then each request runs alone, so
        that a bad one fails by itself and none gets another's rows."""
        try:
            outputs = self._runner.run_rows([job.inputs for job in jobs])
        except DeviceFault:
            raise
        except Exception:
            return False
        parts = split_rows(outputs, [job.rows for job in jobs])
        ended_us = time.time_ns() // 1000
        for job, part in zip(jobs, parts or (), strict=False):
            job.ended_us = ended_us
            self._answer(job, part)
        return parts is not None

    def _run_alone(self, job: Job) -> None:
        try:
            outputs = self._run_somewhere(job.inputs)
        except DeviceFault:
            raise
        except MemoryError:
            job.end(InternalError("the worker ran out of memory on this request"))
        except InternalError as error:
            job.end(error)
        except Exception as failure:
            job.end(self._model.signature.blame(job.inputs, failure))
        else:
            self._model.learn_outputs(outputs)
            self._answer(job, outputs)

    def _run_somewhere(self, inputs: Tensors) -> Tensors:
        """The choice of engine must not change which requests are valid."""
        if self._reference is None:
            return self._runner.run_rows([inputs])
        if not any(tensor.lod for tensor in inputs.values()):
            with contextlib.suppress(Exception):
                return self._runner.run_rows([inputs])
        with self._reference_turn:
            return copy_tensors(self._reference.run_rows([inputs]))

    def _answer(self, job: Job, outputs: Tensors) -> None:
        try:
            job.reply(self._model.signature.select(outputs, job.request.outputs))
        except ServingError as error:
            job.end(error)
