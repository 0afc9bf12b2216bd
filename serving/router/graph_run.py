"""The graph executor: one request's way through the steps. Each starts as soon as it has its inputs."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable

from serving.channel.data import Reply
from serving.core.declaration import Served
from serving.core.errors import Cancelled, ServingError, Unavailable, unforeseen
from serving.core.graph import REQUEST, Graph, Step
from serving.core.request import Request, Response, Scope
from serving.core.tensor import NamedTensor
from serving.core.wiring import Replies, Wiring
from serving.router.call import Call
from serving.router.link import LinkOwner

log = logging.getLogger(__name__)

_MAX_RUNS = 64  # of one step for one stream, so that a burst of replies does not fill the gateway's queue
_MAX_UNREAD_BYTES = 256 << 20
_BYTES_PER_REPLY = 1024


class Flow:
    """What all of a graph's requests share."""

    def __init__(self, graph: Graph, wiring: Wiring) -> None:
        self.wiring = wiring
        self.followers: defaultdict[str, list[Step]] = defaultdict(list)
        self.follows: dict[str, tuple[str, ...]] = {}
        self.streaming: set[str] = set()  # the steps that stream, or follow one that does
        self.answer = graph.answer
        for step in (*graph.in_order(), self.answer):
            self.follows[step.name] = step.follows
            for name in step.follows:
                self.followers[name].append(step)
            if step.name and (step.streams or self.streaming.intersection(step.follows)):
                self.streaming.add(step.name)
        self.answers_once = self.streaming.isdisjoint(self.answer.follows)


class GraphRun:
    """It ends only when all its steps' calls have, since they refer to the release that it holds."""

    def __init__(
        self,
        flow: Flow,
        call: Call,
        served: Served,
        scope: Scope,
        owner: LinkOwner,
        on_end: Callable[["GraphRun"], None],
    ) -> None:
        self.call = call
        self.error: ServingError | None = None
        self._flow = flow
        self._served = served
        self._scope = scope
        self._owner = owner
        self._on_end = on_end
        self._watch_step = getattr(call.sink, "watch_step", None)  # a traced request's sink has it
        self._started_us = time.time_ns() // 1000
        # By follower and step.
        self._unread: defaultdict[tuple[str, str], deque[Response]] = defaultdict(deque)
        self._open: dict[_StepSink, Call | None] = {}
        self._lines: defaultdict[str, deque[_StepSink]] = defaultdict(deque)  # by step, oldest run first
        self._busy = 0  # steps that are running, and pieces of work here that may start more
        self._answer: Response | None = None

    def start(self) -> None:
        inputs = [NamedTensor(name, name, tensor) for name, tensor in self.call.inputs.items()]
        self._busy += 1
        self.pass_on(REQUEST, Response("", inputs, self.call.request.payload))
        self._done_with_one()

    def abandon(self) -> None:
        """Ends later, so that whoever cancels can first tell the client why."""
        self._busy += 1
        self._fail(Cancelled("the request was cancelled"))
        asyncio.get_running_loop().call_soon(self._done_with_one)

    def pass_on(self, name: str, response: Response) -> None:
        for step in self._flow.followers[name]:
            unread = self._unread[step.name, name]
            if unread and len(unread) * _size(response) > _MAX_UNREAD_BYTES:
                self._fail(_naming(step, Unavailable(f"it has fallen too far behind step {name!r}")))
                return
            unread.append(response)
            self._start_runs(step)

    def _start_runs(self, step: Step) -> None:
        """A stream's replies are each used once, and a single reply by every run of its follower."""
        streaming, follows = self._flow.streaming, self._flow.follows[step.name]
        queues = {source: self._unread[step.name, source] for source in follows}
        is_repeated = not streaming.isdisjoint(follows)
        while self.error is None and all(queues.values()) and len(self._lines[step.name]) < _MAX_RUNS:
            replies = {
                source: queue[0] if is_repeated and source not in streaming else queue.popleft()
                for source, queue in queues.items()
            }
            self._run(step, replies)

    def step_ended(self, sink: "_StepSink", error: ServingError | None) -> None:
        call, self._open[sink] = self._open[sink], None
        if error is not None:
            self._fail(_naming(sink.step, error))
        self._settle(sink)
        if call is not None:  # or else it ended while being submitted, and that loop goes on
            self._start_runs(sink.step)
        self._done_with_one()

    def _settle(self, sink: "_StepSink") -> None:
        """A step that runs for each reply of a stream keeps the stream's order, whichever run ends first."""
        sink.has_ended, self._open[sink] = True, None
        line = deque([sink]) if sink.step.streams else self._lines[sink.step.name]
        while line and line[0].has_ended:
            first = line.popleft()
            del self._open[first]
            if first.last is not None:
                self.pass_on(first.step.name, first.last)

    def _run(self, step: Step, replies: Replies) -> None:
        wiring, given = self._flow.wiring, self.call.request
        try:
            if step is self._flow.answer:
                self._reply(wiring.answer(given, replies))
                return
            request = wiring.request_for(step, given, replies)
        except ServingError as error:
            self._fail(_naming(step, error))
            return
        except Exception:
            log.exception("could not pass a reply on")
            self._fail(_naming(step, unforeseen()))
            return
        sink = _StepSink(self, step)
        self._open[sink] = None
        if not step.streams:
            self._lines[step.name].append(sink)
        if not isinstance(request, Request):
            sink.last = request or Response("")
            self._settle(sink)
            return
        request.model, request.label, request.scope = step.model, step.label, self._scope
        request.name, request.priority, request.sequence = given.name, given.priority, given.sequence
        request.queue_timeout = given.queue_timeout
        request.deadline = (
            min(given.deadline, time.monotonic() + step.timeout) if step.timeout else given.deadline
        )
        self._busy += 1
        watched = self._watch_step(step.name, step.model, sink) if self._watch_step else sink
        call = self._owner.submit(request, watched, True)
        if not sink.has_ended:
            self._open[sink] = call
            self._send_earlier_reply()

    def _reply(self, response: Response) -> None:
        self._send_earlier_reply()
        if self._flow.answers_once or not self._open:
            self._answer = response  # it may be the last, and a branch that leads to no output may yet fail
        else:
            self._send(response, is_last=False)

    def _send_earlier_reply(self) -> None:
        if self._answer is not None and not self._flow.answers_once:
            earlier, self._answer = self._answer, None
            self._send(earlier, is_last=False)

    def _send(self, response: Response, is_last: bool) -> None:
        served, now = self._served, time.time_ns() // 1000
        response.version, response.served, response.last = served.version, served, is_last
        response.run_started_us, response.run_ended_us = self._started_us, now
        first = next(iter(self.call.inputs.values()), None)
        has_rows = served.declaration.schedule.has_rows and first is not None and first.array.ndim
        rows = len(first.array) if first is not None and has_rows else 1
        reply = Reply(
            0, [], None, self._started_us, now, is_last, None, rows, 0 if self.call.replied else rows
        )
        self._owner.replied(self.call, reply, response)

    def _fail(self, error: ServingError) -> None:
        if self.error is None:
            self.error = error
            for call in list(self._open.values()):
                if call is not None:
                    call.cancel()

    def _done_with_one(self) -> None:
        self._busy -= 1
        if self._busy:
            return
        answer, self._answer = self._answer, None
        if answer is not None and self.error is None:
            self._send(answer, is_last=True)
        if not self._busy:  # or else the answer's receiver has cancelled, and `abandon` will end it
            self._unread.clear()
            self._on_end(self)


class _StepSink:
    __slots__ = ("_run", "has_ended", "last", "step")

    def __init__(self, run: GraphRun, step: Step) -> None:
        self._run = run
        self.step = step
        self.has_ended = False
        self.last = None if step.streams else Response("")  # passed on at its end

    def reply(self, response: Response) -> None:
        self.last = response if response.last else None
        if not response.last:
            self._run.pass_on(self.step.name, response)

    def end(self, error: ServingError | None) -> None:
        self._run.step_ended(self, error)


def _size(response: Response) -> int:
    tensors = sum(output.tensor.array.nbytes for output in response.outputs)
    return _BYTES_PER_REPLY + len(response.payload or b"") + tensors


def _naming(step: Step, error: ServingError) -> ServingError:
    return type(error)(f"in step {step.name!r}: {error}" if step.name else str(error), error.code)
