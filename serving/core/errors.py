"""What can go wrong, free of any transport: each dialect maps these to its own statuses."""


class ServingError(Exception):
    """A request failed. The message is written for the client.

    A second argument is a finer cause: one of the codes below, or a dialect's own from hosted code.
    """

    @property
    def code(self) -> str:
        return str(self.args[1]) if len(self.args) > 1 else ""

    def __str__(self) -> str:
        return str(self.args[0])


WORKER_LOST = "worker lost"
QUEUE_FULL = "queue full"
QUEUE_TIMEOUT = "queue timeout"
UNKNOWN_ENCODING = "unknown encoding"
TOO_SLOW = "too slow"


class InvalidRequest(ServingError):
    pass


class Unauthenticated(ServingError):
    """The token is missing or unknown."""


class Forbidden(ServingError):
    """The client lacks the right to this call."""


class NotFound(ServingError):
    pass


class TooLarge(ServingError):
    pass


class Unavailable(ServingError):
    """The request was not run, and may be sent again."""


class DeadlineExceeded(ServingError):
    pass


class Cancelled(ServingError):
    pass


class InternalError(ServingError):
    pass


def unforeseen() -> InternalError:
    """For a fault of ours, which the caller has logged."""
    return InternalError("internal error; the server's log has the details")


def quote(text: str) -> str:
    """A client's text, made fit for a message: escaped, and cut to a readable length."""
    return repr(text) if len(text) <= 100 else f"{text[:100]!r}..."


class LoadError(Exception):
    """A version cannot be served. The message is written for the operator."""


class ContentFault(LoadError):
    """The files are at fault, so the same bytes would fail again."""


class Incompatible(LoadError):
    """The signature or the answers differ from the live version's, which may be intended."""


class Unfit(LoadError):
    """The files load, but fail a request that the live version answers, or answer it with NaN."""


class Unprobed(LoadError):
    """There is no request yet to vet it on."""


class EnvironmentFault(LoadError):
    """The machine is at fault (memory, a device, a missing extra), so a later attempt may succeed."""


class StartupError(Exception):
    """The server cannot begin. The message is for the operator."""


class DeviceFault(Exception):
    """A run left the device unusable or out of memory. The worker must exit, and is replaced."""
