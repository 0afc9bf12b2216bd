"""A dialect's part of a worker: it completes what a model declares, and hosts users' code."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from serving.core.declaration import Declaration
from serving.core.errors import ServingError
from serving.core.options import EngineOptions
from serving.core.request import Parameters, Predictor, Request, Scope, SequenceStep
from serving.core.spec import ModelFiles, ModelSpec
from serving.core.tensor import NamedTensor, Tensors


class JobRequest(Protocol):
    name: str  # the client's id for it
    outputs: Sequence[str]
    payload: bytes | None
    parameters: Parameters | None
    sequence: SequenceStep | None
    queue_timeout: float
    deadline: float
    scope: Scope | None


class Job(Protocol):
    """A request inside a worker. It must be ended, by any thread; whatever follows its end is dropped.

    What is sent waits until the batch's `run` returns, unless it is sent `now`, as all must be that comes
    later or from another thread. Until then its arrays must not change. Strings are object arrays of `bytes`.
    """

    inputs: Tensors  # as the signature bound them; hosted code may keep and change them
    slot: int  # its sequence's, from 0

    @property
    def request(self) -> JobRequest: ...

    @property
    def cancelled(self) -> bool: ...

    def reply(
        self,
        outputs: Sequence[NamedTensor] = (),
        payload: bytes | None = None,
        parameters: Parameters | None = None,
        last: bool = True,
        now: bool = False,
    ) -> None: ...

    def end(self, error: ServingError | None = None, now: bool = False) -> None: ...

    def postpone(self) -> None:
        """Only in `run`, for `iterative` sequences: unless it has ended, it joins a later batch too."""


class Host(Predictor, Protocol):
    """What a worker offers to hosted code, in any thread. `submit` calls another model, and its sink is
    called in a thread that must not be kept waiting."""

    model: str
    slot: int
    options: EngineOptions
    has_predecessor: bool  # another version serves until this one has loaded

    def ask(self, question: bytes) -> bytes:
        """Waits for the dialect's manager. Raises `ServingError`."""

    def open_engine(self) -> tuple[ModelSpec, Callable[[Tensors], Tensors]]:
        """Loads a hosted model that has a tensor format on its reference engine. The function raises
        `ServingError`, and its outputs are the caller's to keep."""

    def as_the_user_knows(self, text: str) -> str:
        """With the user's own path in place of the private copy's."""


class HostedCode(Protocol):
    """Made, run and closed in the worker's main thread."""

    declaration: Declaration

    def run(self, jobs: Sequence[Job]) -> None:
        """An exception ends the worker."""

    def report(self) -> bytes:
        """For the dialect's manager, such as metrics. Called in any thread, even during `run`."""

    def close(self) -> None: ...


class Runtime(Protocol):
    """A dialect's `runtime` module. It is imported before workers are forked, so it must start no thread.

    Every function may raise `LoadError`. A `ContentFault` is remembered until the files change, and an
    `EnvironmentFault` is tried again.
    """

    def declare(self, files: ModelFiles, spec: ModelSpec) -> Declaration:
        """For a tensor engine's own `spec`. If that has no outputs, the declaration must have none, and this
        is called again once a run has shown them."""

    def warmups(self, folder: Path, files: ModelFiles, declaration: Declaration) -> Sequence[Request]:
        """Run in each worker before it gets traffic. One that fails fails the load."""

    def python_path(self, folder: Path, files: ModelFiles) -> Sequence[Path]:
        """For hosted code with packages of its own. The worker starts anew with these first on its path."""

    def host(self, folder: Path, files: ModelFiles, host: Host) -> HostedCode:
        """`folder` is this worker's own writable copy, named as the user's is. So is its parent its own."""
