"""Asks a model's `is_ready` once a second, and tells the gateways while it says no."""

import asyncio
import contextlib
import inspect
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from serving.core.errors import ServingError
from serving.dialects.triton.python_backend.context import context
from serving.dialects.triton.python_backend.errors import describe
from serving.dialects.triton.python_backend.logger import Logger
from serving.dialects.triton.questions import NotReady, encode

_EVERY_SECONDS = 1.0
_ANSWER_SECONDS = 5.0


class Readiness:
    def __init__(self, is_ready: Callable[[], Any], label: str) -> None:
        self._is_ready = is_ready
        self._label = label
        self._asker = ThreadPoolExecutor(1, "is_ready")
        self._asked: Future[str | None] | None = None
        self._doubt: str | None = None

    def watch(self) -> None:
        """A version that would replace one that serves is held back until it is ready."""
        while self._check() and context.host.has_predecessor:
            time.sleep(_EVERY_SECONDS)
        threading.Thread(target=self._report, name="readiness", daemon=True).start()

    def _report(self) -> None:
        was_doubted = False
        while True:
            if self._doubt or was_doubted:
                until = time.monotonic() + 2 * _EVERY_SECONDS + _ANSWER_SECONDS if self._doubt else 0.0
                with contextlib.suppress(ServingError):
                    context.host.ask(
                        encode(NotReady(context.host.model, self._label, context.host.slot, until))
                    )
            was_doubted = self._doubt is not None
            time.sleep(_EVERY_SECONDS)
            self._check()

    def _check(self) -> str | None:
        """Why it is not ready. A call that hangs is not joined by another."""
        if self._asked is None or self._asked.done():
            self._asked = self._asker.submit(self._ask)
        try:
            doubt = self._asked.result(_ANSWER_SECONDS)
        except TimeoutError:
            doubt = f"is_ready has not answered within {_ANSWER_SECONDS:g} s"
        if doubt != self._doubt:
            Logger.log(doubt or "is_ready returned True", Logger.WARNING if doubt else Logger.INFO)
        self._doubt = doubt
        return doubt

    def _ask(self) -> str | None:
        try:
            answer = self._is_ready()
            if inspect.iscoroutine(answer):
                answer = asyncio.run_coroutine_threadsafe(answer, context.loop).result()
            return None if answer else f"is_ready returned {answer!r}"
        except (Exception, SystemExit) as error:
            return f"is_ready failed: {describe(error)}"
