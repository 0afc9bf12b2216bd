"""What a gateway offers to the dialects' protocols: its router, and questions to the supervisor."""

import asyncio
import itertools
from collections.abc import Callable

import msgspec

from serving.channel.control import Answer, Question
from serving.channel.data import error_from_wire
from serving.core.config import ServerConfig
from serving.core.fleet import ModelState
from serving.core.request import Predictor
from serving.router.router import Router


class GatewayBackend:
    def __init__(
        self, config: ServerConfig, router: Router, predictor: Predictor, send: Callable[[Question], None]
    ) -> None:
        self.config = config
        self.notice = b""
        self.stopping = asyncio.Event()
        self.is_leaving = False  # it still serves, while a load balancer notices
        self.submit = predictor.submit
        self.labels = router.routes.labels
        self.served = router.routes.served
        self.has_worker = router.routes.has_worker
        self._router = router
        self._send = send
        self._ids = itertools.count()
        self._unanswered: dict[int, asyncio.Future[Answer]] = {}

    @property
    def ready(self) -> bool:
        return self._router.ready and not self.is_leaving

    async def overview(self) -> list[ModelState]:
        return msgspec.msgpack.decode(await self.ask(None), type=list[ModelState])

    async def ask(self, question: bytes | None) -> bytes:
        number = next(self._ids)
        self._unanswered[number] = asyncio.get_running_loop().create_future()
        self._send(Question(number, question))
        answer = await self._unanswered[number]
        if answer.error is not None:
            raise error_from_wire(answer.error)
        return answer.body

    def hear(self, answer: Answer) -> None:
        if not (waiter := self._unanswered.pop(answer.id)).cancelled():
            waiter.set_result(answer)
