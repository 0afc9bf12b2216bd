"""A gateway's view of the repository's manager."""

from collections.abc import Mapping
from functools import lru_cache

import msgspec

from serving.core.dialect import Backend
from serving.dialects.triton import questions
from serving.dialects.triton.shared_state import Region, Register, Unregister
from serving.dialects.triton.wire.statuses import unsupported


class ManagerLink:
    """Another dialect's server has no such manager, and so no regions."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.exists = backend.config.dialect == "triton"

    @property
    def is_healthy(self) -> bool:
        return not self.exists or questions.read_notice(self._backend.notice).healthy

    def regions(self) -> Mapping[str, Region]:
        return _read_regions(questions.read_notice(self._backend.notice).shared) if self.exists else {}

    async def change_regions(self, change: Register | Unregister) -> None:
        await self.ask(questions.Shared(msgspec.msgpack.encode(change)))

    async def index(self, ready: bool) -> questions.IndexAnswer:
        return questions.decode(await self.ask(questions.Index(ready)), questions.IndexAnswer)

    async def reports(self) -> questions.ReportsAnswer:
        return questions.decode(await self.ask(questions.Reports()), questions.ReportsAnswer)

    async def ask(self, question: questions.Question) -> bytes:
        if not self.exists:
            raise unsupported("this server has no model repository; `hotserve triton` has one")
        return await self._backend.ask(questions.encode(question))


@lru_cache(1)
def _read_regions(shared: bytes) -> dict[str, Region]:
    return msgspec.msgpack.decode(shared, type=dict[str, Region]) if shared else {}
