"""An op's `timeout`. It interrupts Python code and waits; the supervisor ends a worker that hangs in C."""

import contextlib
import signal
from collections.abc import Iterator

_POSTPONE_SECONDS = 0.001


class TimedOut(BaseException):
    """Not an `Exception`, so that the op's own handlers let it through."""


class Alarm:
    """For the main thread."""

    is_held = False  # while a message is being sent, which must not be cut short

    @contextlib.contextmanager
    def after(self, seconds: float) -> Iterator[None]:
        if not seconds:
            yield
            return
        signal.signal(signal.SIGALRM, self._ring)
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _ring(self, *_: object) -> None:
        if not self.is_held:
            raise TimedOut
        signal.setitimer(signal.ITIMER_REAL, _POSTPONE_SECONDS)
