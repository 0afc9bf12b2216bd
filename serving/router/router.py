"""Takes each request to a worker, and sees that it ends exactly once."""

import asyncio
import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from serving.channel.arena import Arena
from serving.channel.control import Ack, Doubt, RouteTable
from serving.channel.data import Reply
from serving.core import errors
from serving.core.config import Limits
from serving.core.errors import DeadlineExceeded, InternalError, ServingError, Unavailable
from serving.core.request import Request, Response, Sink
from serving.router.cache import ResponseCache
from serving.router.call import Call
from serving.router.link import Link
from serving.router.opinions import SecondOpinion, predecessor_for
from serving.router.routes import Routes
from serving.router.sequences import Sequences
from serving.router.tallies import Tallies

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 0.05
_MAX_MOVES = 3  # merely reading a request may be what ends its workers


class Router:
    def __init__(
        self,
        arena: Arena,
        limits: Limits,
        cache: ResponseCache | None,
        on_answered: Callable[[Request, Response], None],
        on_doubt: Callable[[Doubt], None],
        on_readiness: Callable[[], None],
    ) -> None:
        self.routes = Routes(arena, self)
        self._tallies = Tallies()
        self._sequences = Sequences()
        self._limits = limits
        self._max_pending_bytes = limits.max_pending_bytes
        self._cache = cache
        self._on_answered = on_answered
        self._on_doubt = on_doubt
        self._on_readiness = on_readiness
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count()
        # A call is open until its worker is done with it, even if its client has left.
        self._open: set[Call] = set()
        self._open_bytes = self._open_parts = 0
        self._waiting: list[Call] = []
        self._sweeping = False
        self._draining = False

    @property
    def ready(self) -> bool:
        return not self._draining and self.routes.ready

    @property
    def is_busy(self) -> bool:
        return any(call.sink is not None for call in self._open)

    def collect(self) -> Ack:
        waiting = Counter(call.tally for call in self._open for _ in range(call.request.parts))
        return Ack(self._tallies.collect(), list(waiting.items()))

    async def set_routes(self, table: RouteTable) -> None:
        await self.routes.switch(table)
        self._on_readiness()
        waiting, self._waiting = self._waiting, []
        for call in waiting:
            self._dispatch(call)

    def refuse_new_requests(self) -> None:
        self._draining = True
        self._on_readiness()

    def submit(self, request: Request, sink: Sink, is_inner: bool = False) -> Call:
        """An inner request is part of one that was accepted, so it is taken even during a shutdown."""
        now, size = time.monotonic(), len(request.payload) if request.payload else 0
        for given in request.inputs:
            size += given.tensor.array.nbytes
        latest = now + self._limits.request_timeout
        call = Call(
            next(self._ids),
            request,
            sink,
            now,
            latest if latest < request.deadline else request.deadline,
            size,
        )
        call.alone = request.bundle_fate == "lost"
        self._open_parts += request.parts
        crowded = self._open_parts > self._limits.max_queue * (1 + is_inner)
        heavy = self._open_bytes > 0 and self._open_bytes + size > self._max_pending_bytes
        self._open.add(call)
        self._open_bytes += size
        if self._draining and not (is_inner or request.bundle_fate):
            self._finish(call, Unavailable("the server is shutting down"))
        elif crowded or heavy:
            self._finish(call, Unavailable("the server is overloaded; send the request again later"))
        else:
            self._dispatch(call)
            if not self._sweeping:
                self._sweeping = True
                self._loop.call_later(_SWEEP_SECONDS, self._sweep)
        return call

    def _dispatch(self, call: Call, link: Link | None = None) -> None:
        if call.sink is None:
            self._finish(call, None)
            return
        request, step = call.request, call.request.sequence
        try:
            if step is not None:
                link = self._sequences.link_of(request, step)
            link = link or self.routes.choose(request.model, request.label, request.scope)
            if request.parts > 1 and not self._takes_bundle(link, request):
                raise Unavailable("no worker takes this bundle")
            if link is None:
                self._waiting.append(call)
                return
            call.tally, declaration = link.tally, link.served.declaration
            call.inputs = link.signature.bind(request)
            if step is not None and declaration.schedule.sequences is not None:
                self._sequences.send(call, step, link, declaration.schedule.sequences)
            elif self._cache is None or not self._answer_from_cache(self._cache, call, link):
                link.send(call)
        except ServingError as error:
            # A traceback would tie the request, and its shared memory, into a cycle.
            self.ended(link, call, error.with_traceback(None))
        except Exception:
            log.exception("could not route a request")
            self._finish(call, errors.unforeseen())

    def _takes_bundle(self, link: Link | None, request: Request) -> bool:
        if link is None or (self._cache is not None and link.served.declaration.cacheable):
            return False
        # Or a canary would miss its share, and a version on trial its second opinion.
        others = self.routes.links_of(request.model, request.label)
        rows, backups = len(request.inputs[0].tensor.array), link.trial.predecessor if link.trial else ()
        return all(rows <= each.bundle_rows for each in (link, *others, *backups))

    def _answer_from_cache(self, cache: ResponseCache, call: Call, link: Link) -> bool:
        if not link.served.declaration.cacheable or call.request.sequence is not None:
            return False
        call.cache_key = cache.key(call.request, link.served.version)
        response = cache.get(call.cache_key)
        counters = self._tallies.of[call.tally]
        if response is None:
            counters.cache_misses += 1
            return False
        counters.cache_hits += 1
        self._answer(call, response)
        return True

    def _answer(self, call: Call, response: Response) -> None:
        if call.sink is not None:
            call.sink.reply(response)
        self._finish(call, None)

    def _finish(self, call: Call, error: ServingError | None) -> None:
        self._open.remove(call)
        self._open_bytes -= call.size
        self._open_parts -= call.request.parts
        if call.pin is not None:
            call.pin.leave()
        if not call.is_opinion:
            self._tallies.finished(call, error)
        call.end(error)

    # For links

    def replied(self, call: Call, reply: Reply, response: Response) -> None:
        self._tallies.replied(call, reply)
        if not reply.last:
            call.deadline = min(call.request.deadline, time.monotonic() + self._limits.request_timeout)
        elif not call.replied:
            if self._cache is not None and call.cache_key is not None:
                self._cache.put(call.cache_key, response)
            if call.request.parts == 1:
                self._on_answered(call.request, response)
        call.replied = True
        if call.sink is not None:
            call.sink.reply(response)

    def ended(self, link: Link | None, call: Call, error: ServingError | None) -> None:
        if error is None or link is None or call.request.parts > 1:  # its parts are judged one by one
            self._finish(call, error)
        else:
            self._doubt(link, call, error, partial(self._finish, call, error))

    def lost(self, link: Link, calls: list[Call]) -> None:
        self.routes.drop_closed_links()
        self._on_readiness()
        for call in calls:
            error = InternalError("the worker died or hung while it ran this request", errors.WORKER_LOST)
            if call.was_waiting and call.moves < _MAX_MOVES:
                call.moves += 1
                self._dispatch(call)
            elif call.request.parts > 1:
                self._doubt(link, call, error, partial(self._finish, call, error))
            elif call.may_run_again(link):
                call.alone = True
                self._doubt(link, call, error, partial(self._dispatch, call))
            else:
                self._finish(call, error)

    def _doubt(self, link: Link, call: Call, error: ServingError, otherwise: Callable[[], None]) -> None:
        """Answers from the predecessor, if the link's version is on trial and that one can."""
        predecessor = predecessor_for(call, link, error)
        if predecessor is None:
            otherwise()
            return
        sink = SecondOpinion(
            link, error, self._on_doubt, lambda given: self._answer(call, given) if given else otherwise()
        )
        opinion = Call(next(self._ids), call.request, sink, time.monotonic(), call.deadline)
        opinion.is_opinion, opinion.alone = True, call.alone
        self._open.add(opinion)
        self._open_parts += call.request.parts
        self._dispatch(opinion, predecessor)

    def _sweep(self) -> None:
        """One timer for all deadlines: a timer for each request would cost more than a small request."""
        now = time.monotonic()
        overdue = [call for call in self._open if call.deadline <= now and call.sink is not None]
        for call in sorted(overdue, key=lambda call: call.is_opinion):
            call.cancel(DeadlineExceeded(f"no answer within {call.deadline - call.arrived:.3g} s"))
        ended = [call for call in self._waiting if call.sink is None]
        self._waiting = [call for call in self._waiting if call.sink is not None]
        for call in ended:
            self._finish(call, None)
        self._sequences.end_idle(now)
        self._sweeping = bool(self._open or self._sequences)
        if self._sweeping:
            self._loop.call_later(_SWEEP_SECONDS, self._sweep)
