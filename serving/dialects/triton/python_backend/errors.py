"""A model's errors, and their way to and from the core's."""

import traceback
from enum import IntEnum
from pathlib import Path

from serving.core import errors
from serving.core.errors import ServingError
from serving.dialects.triton.python_backend.text import as_text

_OWN_FOLDER = str(Path(__file__).parent)


class TritonModelException(Exception):
    def message(self) -> str:
        return str(self)


class ErrorCode(IntEnum):
    UNKNOWN = 0
    INTERNAL = 1
    NOT_FOUND = 2
    INVALID_ARG = 3
    UNAVAILABLE = 4
    UNSUPPORTED = 5
    ALREADY_EXISTS = 6
    CANCELLED = 7


_TYPES: dict[ErrorCode, type[ServingError]] = {
    ErrorCode.INVALID_ARG: errors.InvalidRequest,
    ErrorCode.NOT_FOUND: errors.NotFound,
    ErrorCode.UNAVAILABLE: errors.Unavailable,
    ErrorCode.CANCELLED: errors.Cancelled,
}
_CODES = {kind: code for code, kind in _TYPES.items()} | {
    errors.TooLarge: ErrorCode.INVALID_ARG,
    errors.DeadlineExceeded: ErrorCode.UNAVAILABLE,
}


class TritonError:
    UNKNOWN = ErrorCode.UNKNOWN
    INTERNAL = ErrorCode.INTERNAL
    NOT_FOUND = ErrorCode.NOT_FOUND
    INVALID_ARG = ErrorCode.INVALID_ARG
    UNAVAILABLE = ErrorCode.UNAVAILABLE
    UNSUPPORTED = ErrorCode.UNSUPPORTED
    ALREADY_EXISTS = ErrorCode.ALREADY_EXISTS
    CANCELLED = ErrorCode.CANCELLED

    def __init__(self, message: str, code: int = ErrorCode.INTERNAL) -> None:
        self._message = as_text(message)
        self._code = ErrorCode(code)

    def message(self) -> str:
        return self._message

    def code(self) -> ErrorCode:
        return self._code

    def __repr__(self) -> str:
        return f"TritonError({self._message!r}, {self._code.name})"


def to_serving_error(message: str, code: ErrorCode = ErrorCode.INTERNAL) -> ServingError:
    return _TYPES.get(code, errors.InternalError)(message, code.name)


def to_triton_error(error: ServingError) -> TritonError:
    by_type = _CODES.get(type(error), ErrorCode.INTERNAL)
    return TritonError(str(error), ErrorCode.__members__.get(error.code, by_type))


def describe(error: BaseException, within: str = "") -> str:
    """The exception, and where it arose in the files `within` a folder, the innermost call first."""
    places = [
        f"  {frame.filename}({frame.lineno}): {frame.name}"
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename.startswith(within) and not _is_plumbing(frame.filename)
    ]
    return "\n".join([f"{type(error).__name__}: {error}", *(["\nAt:", *reversed(places)] if places else [])])


def _is_plumbing(filename: str) -> bool:
    is_ours = filename.startswith((_OWN_FOLDER, "<frozen"))
    return is_ours or filename.endswith(("/importlib/__init__.py", "/concurrent/futures/_base.py"))
