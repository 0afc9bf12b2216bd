"""A request: one that a model is given, or one that it makes of another model."""

from asyncio import Future
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import orjson

from serving.core.request import Parameters, Request, SequenceStep
from serving.core.runtime import Job
from serving.core.tensor import NamedTensor
from serving.dialects.triton.python_backend import bls
from serving.dialects.triton.python_backend.errors import TritonModelException
from serving.dialects.triton.python_backend.response import InferenceResponse, checked_parameters
from serving.dialects.triton.python_backend.sender import InferenceResponseSender
from serving.dialects.triton.python_backend.tensor import Tensor, checked_tensors, from_core, to_core
from serving.dialects.triton.python_backend.text import as_text

SEQUENCE_START, SEQUENCE_END = 1, 2
RELEASE_ALL, RELEASE_RESCHEDULE = 1, 2
MEMORY_GPU, MEMORY_CPU = 0, 1


class PreferredMemory(NamedTuple):
    """Accepted and without effect: tensors are always in CPU memory."""

    preferred_memory_type: int
    preferred_device_id: int = 0


class InferenceTrace:
    def get_context(self, mode: str = "opentelemetry") -> None:
        """Requests are not traced."""


class InferenceRequest:
    _sender: InferenceResponseSender | None = None
    _model = _label = ""
    release_flags = RELEASE_ALL

    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Iterable[Tensor] = (),
        requested_output_names: Iterable[str] = (),
        model_name: str = "",
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: PreferredMemory | None = None,
        trace: InferenceTrace | None = None,
        parameters: Parameters | str | None = None,
    ) -> None:
        if not model_name:
            raise TypeError("an InferenceRequest needs a model_name")
        self._id = as_text(request_id)
        self._correlation_id = str(correlation_id) if isinstance(correlation_id, str) else int(correlation_id)
        self._inputs = checked_tensors(inputs, "inputs")
        self._outputs: Sequence[str] = [as_text(name) for name in requested_output_names]
        self._model = as_text(model_name)
        self._label = "" if int(model_version) < 0 else str(int(model_version))
        self._flags = int(flags)
        self._timeout = int(timeout)
        self._parameters = checked_parameters(parameters) if parameters else None

    def inputs(self) -> list[Tensor]:
        return self._inputs

    def request_id(self) -> str:
        return self._id

    def correlation_id(self) -> int | str:
        return self._correlation_id

    def flags(self) -> int:
        return self._flags

    def set_flags(self, flags: int) -> None:
        self._flags = int(flags)

    def timeout(self) -> int:
        return self._timeout

    def parameters(self) -> str:
        return orjson.dumps(self._parameters or {}).decode()

    def requested_output_names(self) -> set[str]:
        return set(self._outputs)

    def trace(self) -> InferenceTrace:
        return InferenceTrace()

    def is_cancelled(self) -> bool:
        return self._sender is not None and self._sender.is_cancelled()

    def get_response_sender(self) -> InferenceResponseSender:
        if self._sender is None:
            raise TritonModelException("only a request that was given to execute has a response sender")
        return self._sender

    def set_release_flags(self, flags: int) -> None:
        self.release_flags = flags

    def exec(self, decoupled: bool = False) -> InferenceResponse | bls.ResponseIterator:
        return bls.call(self._to_core(), decoupled)

    def async_exec(self, decoupled: bool = False) -> Future[InferenceResponse | bls.ResponseIterator]:
        return bls.call_async(self._to_core(), decoupled)

    def _to_core(self) -> Request:
        key, flags = self._correlation_id, self._flags
        step = SequenceStep(key, bool(flags & SEQUENCE_START), bool(flags & SEQUENCE_END)) if key else None
        return Request(
            self._model,
            [NamedTensor(name, name, tensor) for name, tensor in to_core(self._inputs).items()],
            self._outputs,
            self._label,
            parameters=self._parameters,
            sequence=step,
            name=self._id,
            queue_timeout=self._timeout / 1e6,
        )


def request_for(job: Job, sender: InferenceResponseSender, all_outputs: Sequence[str]) -> InferenceRequest:
    given, step = job.request, job.request.sequence
    request = InferenceRequest.__new__(InferenceRequest)
    request._sender = sender
    request._id = given.name
    request._inputs = [from_core(name, tensor.array) for name, tensor in job.inputs.items()]
    request._outputs = given.outputs or all_outputs
    request._parameters = given.parameters
    request._timeout = round(given.queue_timeout * 1e6)
    request._correlation_id = step.key if step else 0
    request._flags = step.start * SEQUENCE_START + step.end * SEQUENCE_END if step else 0
    return request
