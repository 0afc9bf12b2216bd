"""What all of a gateway's endpoints share: the keys, the tally, and the way to the manager."""

import asyncio
import contextvars
import hmac
import itertools
import logging
import time
import uuid
from collections.abc import Callable, Coroutine

import msgspec

from serving.core.access import Headers
from serving.core.dialect import Backend
from serving.core.errors import ServingError, Unavailable, unforeseen
from serving.core.request import Response
from serving.core.tokens import bearer_token
from serving.dialects.torchserve.errors import refusal
from serving.dialects.torchserve.messages import Answer, Notice, Question, Spent, Tally, Wake
from serving.dialects.torchserve.settings import read_settings

log = logging.getLogger(__name__)

Then = Callable[[ServingError | None], None]

_TALLY_SECONDS = 0.5
_NO_KEY = (
    "Token Authorization failed. Token either incorrect, expired, or not provided correctly. "
    "Send the {} key from key_file.json as `Authorization: Bearer KEY`, or start with --disable-token-auth."
)


class Front:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.properties = read_settings(backend.config).properties
        self.needs_keys = not self.properties.disable_token_authorization
        self._loop = asyncio.get_running_loop()
        self._announced, self._notice = b"", Notice()
        self._id_prefix, self._ids = str(uuid.uuid4())[:24], itertools.count()
        self._tasks: set[asyncio.Task[None]] = set()
        self._sleepers: dict[tuple[str, str], list[Then]] = {}
        self._sleeping = self._sleeping_bytes = 0
        self._tally: Tally | None = None
        self.spawn(self.send_tally())  # the first tells the manager that there is a gateway

    @property
    def notice(self) -> Notice:
        if self.backend.notice is not self._announced:
            self._announced = self.backend.notice
            self._notice = msgspec.msgpack.decode(self._announced, type=Notice)
        return self._notice

    @property
    def is_healthy(self) -> bool:
        """As in TorchServe, a worker that is loading counts as healthy: requests wait for it."""
        return self.notice.is_healthy and not self.backend.is_leaving

    def new_id(self) -> str:
        """A UUID, at a tenth of the cost."""
        return f"{self._id_prefix}{next(self._ids):012x}"

    def require_key(self, kind: str, headers: Headers) -> None:
        key, given = self.notice.keys.get(kind), bearer_token(headers.get(b"authorization", b""))
        if not (key and hmac.compare_digest(given, key.secret) and time.time() < key.expires):
            raise refusal(400, "InvalidKey", _NO_KEY.format(kind))

    def spawn(self, work: Coroutine[None, None, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def ask(self, question: Question) -> Answer:
        return msgspec.msgpack.decode(await self.backend.ask(msgspec.msgpack.encode(question)), type=Answer)

    def wake(self, model: str, label: str, size: int, then: Then) -> None:
        """For a request that has no route. The manager gives its version a worker, or says why not."""
        limits = self.backend.config.limits
        if self._sleeping >= limits.max_queue or self._sleeping_bytes + size > limits.max_pending_bytes:
            then(Unavailable("too many requests are waiting for a worker; send the request again later"))
            return

        def woken(error: ServingError | None) -> None:
            self._sleeping, self._sleeping_bytes = self._sleeping - 1, self._sleeping_bytes - size
            then(error)

        self._sleeping, self._sleeping_bytes = self._sleeping + 1, self._sleeping_bytes + size
        if (model, label) not in self._sleepers:
            self.spawn(self._wake(model, label))
        # In its own context, or it would be logged and traced as the first sleeper.
        context = contextvars.copy_context()
        self._sleepers.setdefault((model, label), []).append(lambda error: context.run(woken, error))

    async def _wake(self, model: str, label: str) -> None:
        outcome = None
        try:
            await self.ask(Wake(model, label))
        except ServingError as error:
            outcome = error.with_traceback(None)
        except Exception:
            log.exception("could not ask for a worker")
            outcome = unforeseen()
        for then in self._sleepers.pop((model, label)):
            then(outcome)

    def count_status(self, status: int) -> None:
        (self._tally or self._new_tally()).statuses[status // 100] += 1

    def count_request(self, model: str, label: str, arrived: float, first: Response | None) -> None:
        tally = self._tally or self._new_tally()
        spent = tally.models.get((model, label)) or tally.models.setdefault((model, label), Spent())
        spent.requests += 1
        spent.total_us += int((time.time() - arrived) * 1e6)
        if first is not None:
            queue_us = max(0, first.run_started_us - int(arrived * 1e6))
            spent.queue_us += queue_us
            tally.last_run = (queue_us, first.run_ended_us - first.run_started_us)

    async def send_tally(self) -> None:
        tally, self._tally = self._tally, None
        await self.ask(tally or Tally())

    def _new_tally(self) -> Tally:
        self._tally = Tally()
        self._loop.call_later(_TALLY_SECONDS, lambda: self.spawn(self.send_tally()))
        return self._tally
