"""What a worker offers to the code that it hosts."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from serving.channel.control import Load
from serving.channel.frames import BlockingChannel
from serving.channel.inner import FromInner, InnerCall, InnerCalls
from serving.channel.sockets import connect_to
from serving.core.errors import DeviceFault, InvalidRequest, ServingError, Unavailable
from serving.core.options import EngineOptions, Setup
from serving.core.request import Cancellable, Request, Response, Sink
from serving.core.spec import ModelSpec
from serving.core.tensor import Tensors, copy_tensors
from serving.engines.catalog import REFERENCE_ENGINES, open_engine


class _Awaited(Future[bytes]):
    def reply(self, response: Response) -> None:
        self.set_result(response.payload or b"")

    def end(self, error: ServingError | None) -> None:
        if error is not None:
            self.set_exception(error)


class WorkerHost:
    def __init__(self, order: Load, options: EngineOptions, folder: Path) -> None:
        self.model = order.model
        self.slot = order.slot
        self.options = options
        self.has_predecessor = order.checks is not None
        self._order = order
        self._folder = folder
        self._connecting = threading.Lock()
        self._calls: InnerCalls | None = None

    def submit(self, request: Request, sink: Sink) -> Cancellable:
        try:
            calls = self._connection()
        except Unavailable as error:
            sink.end(error)
            return InnerCall(0, lambda _: None)
        return calls.submit(request, sink)

    def ask(self, question: bytes) -> bytes:
        self._connection().ask(question, answer := _Awaited())
        return answer.result()

    def open_engine(self) -> tuple[ModelSpec, Callable[[Tensors], Tensors]]:
        files = self._order.files
        name = REFERENCE_ENGINES[files.format]
        engine = open_engine(name).load(self._folder, files, Setup(name), self.options)
        runner = engine.new_runner()

        def run(inputs: Tensors) -> Tensors:
            try:
                return copy_tensors(runner.run_rows([inputs]))
            except (ServingError, DeviceFault):
                raise
            except Exception as error:
                raise InvalidRequest(str(error)) from None

        return engine.spec, run

    def as_the_user_knows(self, text: str) -> str:
        return text.replace(str(self._folder), self._order.origin)

    def _connection(self) -> InnerCalls:
        with self._connecting:
            if self._calls is None or self._calls.is_lost:
                try:
                    channel: BlockingChannel[FromInner] = BlockingChannel(
                        connect_to(self._order.gateway), FromInner
                    )
                except OSError:
                    raise Unavailable("there is no server through which to call other models") from None
                self._calls = InnerCalls(channel.send)
                threading.Thread(target=_receive, args=(channel, self._calls), daemon=True).start()
            return self._calls


def _receive(channel: BlockingChannel[FromInner], calls: InnerCalls) -> None:
    with contextlib.suppress(EOFError):
        while True:
            calls.receive(channel.receive())
    calls.lose()
    channel.close()
