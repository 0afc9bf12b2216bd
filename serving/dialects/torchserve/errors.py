"""TorchServe's errors. Between processes, the status and the type travel as a `ServingError`'s code."""

from typing import NamedTuple

from serving.core import errors
from serving.core.errors import InternalError, InvalidRequest, ServingError

ANSWERED = "answered"  # the handler gave its own status and body, in the reply before this error

_CORE_STATUSES: dict[type, tuple[int, str]] = {
    errors.InvalidRequest: (400, "BadRequestException"),
    errors.Unauthenticated: (401, "InvalidKeyException"),
    errors.Forbidden: (403, "InvalidKeyException"),
    errors.NotFound: (404, "ModelNotFoundException"),
    errors.TooLarge: (413, "RequestTooLargeException"),
    errors.Unavailable: (503, "ServiceUnavailableException"),
    errors.DeadlineExceeded: (504, "RequestTimeoutException"),
}


class Fault(NamedTuple):
    code: int
    type: str
    message: str


def fault_of(error: ServingError) -> Fault:
    if error.code == errors.TOO_SLOW:
        return Fault(408, "RequestTimeoutException", str(error))
    status, _, kind = error.code.partition(" ")
    if status.isdigit():
        return Fault(int(status), kind, str(error))
    return Fault(*_CORE_STATUSES.get(type(error), (500, "InternalServerException")), str(error))


def refusal(status: int, kind: str, message: str) -> ServingError:
    return (InvalidRequest if status < 500 else InternalError)(message, f"{status} {kind}Exception")


def failure(message: str, status: int = 500) -> ServingError:
    return refusal(status, "InternalServer", message)


def invalid_model(message: str) -> ServingError:
    return refusal(400, "InvalidModel", message)


def no_such_model(model: str) -> ServingError:
    return errors.NotFound(f"Model not found: {model}")


def no_such_version(model: str, version: str) -> ServingError:
    message = f"Model version: {version} does not exist for model: {model}"
    return refusal(404, "ModelVersionNotFound", message)


def no_such_route() -> ServingError:
    return refusal(404, "ResourceNotFound", "Requested resource is not found, please refer to API document.")


def wrong_method(advice: str = "") -> ServingError:
    message = "Requested method is not allowed, please refer to API document."
    return refusal(405, "MethodNotAllowed", f"{message} {advice}".rstrip())


def no_worker(model: str, version: str) -> ServingError:
    subject = f'Model "{model}" Version {version}' if version else f'Model "{model}"'
    return errors.Unavailable(
        f"{subject} has no worker to serve inference request. Please use scale workers API to add workers."
    )


def failed_workflow(name: str, details: str) -> ServingError:
    return refusal(500, "Workflow", f"Workflow {name} has failed to register. Failures: [{details}]")
