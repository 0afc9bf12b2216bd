"""Runs batches through a handler."""

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ts.context import RequestProcessor
from ts.utils.util import PredictionException

from serving.core.declaration import Declaration
from serving.core.errors import InternalError, InvalidRequest, ServingError
from serving.core.runtime import Job
from serving.dialects.torchserve.codec import decode_input, encode_output, read_frame, reply_parameters
from serving.dialects.torchserve.errors import ANSWERED, failure
from serving.dialects.torchserve.handler_metrics import HandlerMetrics
from serving.dialects.torchserve.handlers import Handle
from serving.dialects.torchserve.messages import STREAM_NEXT, read_payload
from serving.dialects.torchserve.model_config import ModelSettings

log = logging.getLogger(__name__)


class Service:
    """Also the context's `cl_socket`."""

    def __init__(
        self,
        declaration: Declaration,
        settings: ModelSettings,
        handle: Handle,
        context: Any,
        metrics: HandlerMetrics,
    ) -> None:
        self.declaration = declaration
        self.report = metrics.report
        self._settings = settings
        self._handle = handle
        self._context = context
        self._metrics = metrics
        self._labels = (settings.name, "Model")
        self._running: dict[str, Job] = {}  # by request id
        self._has_streamed = False
        context.cl_socket = self

    def run(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if job.request.payload is None:  # it only closes a sequence that the handler has ended
                job.end()
        if jobs := [job for job in jobs if job.request.payload is not None]:
            self._run(jobs)

    def close(self) -> None:
        """Handlers have no method for this."""

    def sendall(self, frame: bytes) -> None:
        self._has_streamed = True
        code, message, replies = read_frame(frame)
        for request_id, status, headers, body in replies:
            if job := self._running.get(request_id):
                if code != 200:
                    job.end(_failure_with(message, code), now=True)
                elif not _is_step(job):
                    job.reply((), body, reply_parameters(status, headers), last=False, now=True)

    def _run(self, jobs: Sequence[Job]) -> None:
        context = self._context
        data, context.request_processor = map(list, zip(*map(self._read, jobs), strict=True))
        ids = [job.request.name or "vetting" for job in jobs]
        context.request_ids = self._metrics.request_ids = dict(enumerate(ids))
        self._running, self._has_streamed = dict(zip(ids, jobs, strict=True)), False
        results = self._predict(data)
        self._running = {}
        if not isinstance(results, ServingError):
            for index, job in enumerate(jobs):
                self._answer(index, job, results[index])
        elif len(jobs) > 1 and self.declaration.rerun == "always" and not self._has_streamed:
            for job in jobs:
                self._run([job])
        else:
            for job in jobs:
                job.end(results)

    def _read(self, job: Job) -> tuple[dict[str, object], Any]:
        inputs, raw_headers = read_payload(job.request.payload or b"")
        decodes = self._settings.options.decode_input_request
        data: dict[str, object] = {}
        headers: dict[str, object] = {}
        for name, content_type, value in inputs:
            data[name] = decode_input(content_type, value) if decodes else value
            headers[name] = {"content-type": content_type}
        for key, text in raw_headers.items():
            headers[key.decode("latin-1")] = text.decode("latin-1")
        return data, RequestProcessor(headers)

    def _predict(self, data: list[dict[str, object]]) -> list[object] | ServingError:
        started, size = time.perf_counter(), len(data)
        try:
            results = self._handle(data, self._context)
        except PredictionException as error:
            return _failure_with(str(error.message), error.error_code)
        except Exception as error:
            log.exception("the handler of model %r failed", self._settings.name)
            if isinstance(error, MemoryError) or "CUDA" in str(error):
                return failure("Out of resources", 507)
            return failure("Prediction failed", 503)
        if not isinstance(results, list):
            return self._misfit("Invalid model predict output", f"a {type(results).__name__}, not a list")
        if len(results) != size:
            return self._misfit("number of batch response mismatched", f"{len(results)} results for {size}")
        self._metrics.prediction_time.add_or_update((time.perf_counter() - started) * 1000, self._labels)
        return results

    def _answer(self, index: int, job: Job, result: object) -> None:
        processor = self._context.request_processor[index]
        try:
            status, headers = (
                int(processor.get_response_status_code() or 200),
                processor.get_response_headers(),
            )
            goes_on = self._goes_on(index, result, headers)
            body, parameters = encode_output(result), reply_parameters(status, headers)
        except Exception as error:
            job.end(self._misfit("Unsupported model output data type.", repr(error)))
            return
        if len(body) > (limit := self._settings.options.max_response_size):
            job.end(failure(f"The reply has {len(body)} bytes, and max_response_size is {limit}."))
        elif status >= 400:
            kind = InvalidRequest if status < 500 else InternalError
            message = f"the handler answered with status {status}"
            if _is_step(job):
                job.end(kind(f"{message}: {body[:1000].decode(errors='replace')}"))
            else:
                job.reply((), body, parameters, last=False)
                job.end(kind(message, ANSWERED))
        else:
            if not (goes_on and _is_step(job)):
                job.reply((), body, parameters, last=not goes_on)
            if goes_on:
                job.postpone()

    def _goes_on(self, index: int, result: object, headers: dict[str, str]) -> bool:
        """Whether the request is in the next batch too, as the handler of a continuous one decides."""
        criteria: Mapping[int, Any] | None = self._context.stopping_criteria
        stops = criteria[index](result) if criteria else None
        goes_on = stops is not None and not stops and self._settings.config.continuous_batching
        if stops is not None or STREAM_NEXT in headers:
            headers[STREAM_NEXT] = "true" if goes_on else "false"
        return goes_on

    def _misfit(self, message: str, what: str) -> ServingError:
        log.error("the handler of model %r gave what cannot be sent: %s", self._settings.name, what)
        return failure(message, 503)


def _is_step(job: Job) -> bool:
    """Of a workflow, which would run the next steps on any reply: so it gets only a last, good one."""
    return job.request.scope is not None


def _failure_with(message: str, status: object) -> ServingError:
    if not (isinstance(status, int) and 200 <= status < 1000):
        return failure(message)
    return failure(message, 507 if status == 413 else int(status))
