"""A model's answer, or another model's answer to it."""

import json
from collections.abc import Iterable

from serving.core.request import Parameters
from serving.dialects.triton.python_backend.errors import TritonError, TritonModelException
from serving.dialects.triton.python_backend.tensor import Tensor, checked_tensors

_INT64 = range(-(1 << 63), 1 << 63)


class InferenceResponse:
    __slots__ = ("_error", "_parameters", "_tensors")

    def __init__(
        self,
        output_tensors: Iterable[Tensor] = (),
        error: TritonError | str | None = None,
        parameters: Parameters | None = None,
    ) -> None:
        self._tensors = checked_tensors(output_tensors, "output_tensors")
        self._error = error if error is None or isinstance(error, TritonError) else TritonError(error)
        self._parameters = checked_parameters(parameters) if parameters else None

    def output_tensors(self) -> list[Tensor]:
        return self._tensors

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> Parameters:
        return self._parameters or {}


def checked_parameters(parameters: Parameters | str) -> Parameters:
    """A copy, of plain values that any wire can carry. A request's own come as JSON, and may be passed on."""
    given = json.loads(parameters) if isinstance(parameters, str) else parameters
    checked: Parameters = {}
    for key, value in dict(given).items():
        kind = next((kind for kind in (bool, int, float, str) if isinstance(value, kind)), None)
        if kind is None or not isinstance(key, str) or (kind is int and int(value) not in _INT64):
            raise TritonModelException(
                f"parameter {key!r} must be named by a string, and be a bool, a 64-bit number or a string"
            )
        f"{key}{value}".encode()  # raises for a lone surrogate, in the model's own call
        checked[str(key)] = kind(value)
    return checked
