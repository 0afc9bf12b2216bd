"""Puts a request that a version on trial has failed to the version before it.

Only if that one answers is the new version to blame, so no bad request can cause a rollback.
"""

from collections.abc import Callable
from typing import Literal

from serving.channel.control import Doubt
from serving.core.errors import Cancelled, DeadlineExceeded, InternalError, ServingError, Unavailable
from serving.core.request import Response
from serving.router.call import Call
from serving.router.link import Link, least_loaded

_MAX_REASON_CHARACTERS = 300


def predecessor_for(call: Call, link: Link, error: ServingError) -> Link | None:
    trial = link.trial
    if trial is None or call.sink is None or call.request.scope or not call.may_run_again(link):
        return None
    if isinstance(error, Cancelled | DeadlineExceeded | Unavailable):
        return None
    if trial.promoted and not isinstance(error, InternalError):  # perhaps a client that has not caught up
        return None
    label = call.request.label
    usable = [old for old in trial.predecessor if old.takes_calls and label in ("", old.served.label)]
    return least_loaded(usable) if usable else None


class SecondOpinion:
    """The sink of the predecessor's call. `then` gets its answer, if there is one for the client."""

    def __init__(
        self,
        link: Link,
        error: ServingError,
        report: Callable[[Doubt], None],
        then: Callable[[Response | None], None],
    ) -> None:
        self._link = link
        self._reason = str(error)[:_MAX_REASON_CHARACTERS]
        self._dead_worker = None if link.is_open else link.address
        self._is_for_the_client = link.trial is not None and not link.trial.promoted
        self._report = report
        self._then = then
        self._response: Response | None = None
        if self._dead_worker:
            self._tell("asked")

    def reply(self, response: Response) -> None:
        self._response = response

    def end(self, error: ServingError | None) -> None:
        if error is None or self._dead_worker:
            self._tell("failed" if error else "answered")
        self._then(self._response if error is None and self._is_for_the_client else None)

    def _tell(self, outcome: Literal["asked", "answered", "failed"]) -> None:
        model, _, version = self._link.tally
        self._report(Doubt(model, version, outcome, self._reason, self._dead_worker))
