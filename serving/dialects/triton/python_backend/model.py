"""Runs batches of jobs through a model's `execute`."""

import asyncio
import inspect
import threading
from collections.abc import Coroutine, Sequence
from typing import Any, NamedTuple

from serving.core.declaration import Declaration
from serving.core.runtime import Job
from serving.core.tensor import copy_tensors
from serving.dialects.triton.details import read_details
from serving.dialects.triton.python_backend import metrics
from serving.dialects.triton.python_backend.context import context
from serving.dialects.triton.python_backend.errors import TritonModelException, describe
from serving.dialects.triton.python_backend.logger import Logger
from serving.dialects.triton.python_backend.request import RELEASE_RESCHEDULE, InferenceRequest, request_for
from serving.dialects.triton.python_backend.response import InferenceResponse
from serving.dialects.triton.python_backend.sender import InferenceResponseSender, Select, end_abandoned_jobs

_Senders = Sequence[InferenceResponseSender]


class _Failure(NamedTuple):
    logged: str
    told: str  # to the client, who is not shown where and which libraries are installed


class PythonModel:
    def __init__(self, model: Any, declaration: Declaration, select: Select) -> None:
        config = read_details(declaration.details).config
        self.declaration = declaration
        self._model = model
        self._select = select
        self._outputs = [output.name for output in config.output]
        self._is_decoupled: bool = config.model_transaction_policy.decoupled
        # Whether a request is rescheduled is known only once `execute` is done.
        self._runs_concurrently = self._is_decoupled and not config.sequence_batching.iterative_sequence
        self._may_rerun = declaration.rerun == "always" and not self._is_decoupled
        threading.Thread(target=end_abandoned_jobs, name="abandoned", daemon=True).start()

    def run(self, jobs: Sequence[Job]) -> None:
        senders = [InferenceResponseSender(job, self._select, self._is_decoupled) for job in jobs]
        # `execute` may change its inputs before it fails.
        spares = [copy_tensors(job.inputs) for job in jobs] if self._may_rerun and len(jobs) > 1 else None
        if (failure := self._try(jobs, senders, now=False)) is None:
            return
        if spares is None:
            _fail(senders, failure)
            return
        for job, sender, inputs in zip(jobs, senders, spares, strict=True):
            job.inputs = inputs
            # Sent at once, since the next call may reuse the arrays.
            if not sender.is_closed and (failure := self._try([job], [sender], now=True)) is not None:
                _fail([sender], failure)

    def report(self) -> bytes:
        return metrics.report()

    def close(self) -> None:
        if hasattr(self._model, "finalize"):
            try:
                self._model.finalize()
            except Exception as error:
                Logger.log_error(f"finalize failed: {describe(error)}")

    def _try(self, jobs: Sequence[Job], senders: _Senders, now: bool) -> _Failure | None:
        """Says why, if it fails."""
        requests = [
            request_for(job, sender, self._outputs) for job, sender in zip(jobs, senders, strict=True)
        ]
        try:
            # A list of its own, which the model may empty.
            returned = self._model.execute(list(requests))
            if inspect.iscoroutine(returned):
                if self._runs_concurrently:
                    asyncio.run_coroutine_threadsafe(self._stream(returned, senders), context.loop)
                    return None
                returned = asyncio.run_coroutine_threadsafe(_caught(returned), context.loop).result()
                if isinstance(returned, BaseException):
                    raise returned
            self._answer(requests, senders, returned, now)
            for job, request, sender in zip(jobs, requests, senders, strict=True):
                if request.release_flags == RELEASE_RESCHEDULE:
                    self._reschedule(job, sender)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            return _failure(error)
        return None

    def _answer(
        self, requests: Sequence[InferenceRequest], senders: _Senders, returned: object, now: bool
    ) -> None:
        if returned is None:
            return
        if self._is_decoupled:
            raise TritonModelException("a decoupled model's execute must return None")
        if not isinstance(returned, list | tuple):
            raise TritonModelException(f"execute must return a list, not {type(returned).__name__}")
        if len(returned) != len(requests):
            raise TritonModelException(
                f"execute returned {len(returned)} InferenceResponse objects for {len(requests)} requests"
            )
        for response in returned:
            if response is not None and not isinstance(response, InferenceResponse):
                kind = type(response).__name__
                raise TritonModelException(f"execute must return InferenceResponse objects, not {kind}")
        for sender, response in zip(senders, returned, strict=True):
            if response is not None and not sender.is_closed:
                try:
                    sender.deliver(response, True, now)
                except Exception as error:
                    _fail([sender], _failure(error))

    def _reschedule(self, job: Job, sender: InferenceResponseSender) -> None:
        sequences = self.declaration.schedule.sequences
        if sequences is None or not sequences.iterative:
            reason = "TRITONSERVER_REQUEST_RELEASE_RESCHEDULE needs `iterative_sequence: true`"
            _fail([sender], _Failure(reason, reason))
        else:
            sender.is_superseded = True
            job.postpone()

    async def _stream(self, execution: Coroutine[Any, Any, object], senders: _Senders) -> None:
        """Runs beside later batches."""
        if isinstance(returned := await _caught(execution), BaseException):
            _fail(senders, _failure(returned))


async def _caught(execution: Coroutine[Any, Any, object]) -> object:
    """Its result or its exception. `SystemExit` would otherwise end the loop."""
    try:
        return await execution
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        return error


def _failure(error: BaseException) -> _Failure:
    return _Failure(describe(error), describe(error, f"{context.version_folder.parent}/"))


def _fail(senders: _Senders, failure: _Failure) -> None:
    Logger.log_error(f"execute failed: {failure.logged}")
    message = f"Failed to process the request(s) for model {context.host.model!r}, message: {failure.told}"
    for sender in senders:
        sender.fail(context.host.as_the_user_knows(message))
