"""A worker's life: stand by on a device, load and vet one version, serve it, exit."""

import contextlib
import ctypes
import gc
import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

import msgspec

from serving.channel.arena import map_shared_memory
from serving.channel.control import Failed, FaultKind, Load, Prepare, Remarks, ToWorker, Vetted
from serving.channel.data import Run, from_wire
from serving.channel.frames import BlockingChannel
from serving.channel.process import become_child
from serving.channel.pulse import Pulse
from serving.channel.sockets import listen_at
from serving.core import errors
from serving.core.memory_file import memory_file
from serving.core.rows import batch_kind
from serving.core.runtime import HostedCode
from serving.dialects.table import runtime_of
from serving.engines.catalog import open_engine
from serving.vetting.vet import vet
from serving.worker.batching import BatchingEngine
from serving.worker.hosted import hosted_job, private_copy, start_hosted
from serving.worker.intake import Intake
from serving.worker.jobs import Engine, Job, Peer
from serving.worker.lanes import Lanes
from serving.worker.sequence_queue import queue_for

log = logging.getLogger(__name__)

_REMARKS_SECONDS = 2.0
_FAULT_KINDS: dict[FaultKind, tuple[type[Exception], ...]] = {
    "incompatible": (errors.Incompatible,),
    "unfit": (errors.Unfit,),
    "unprobed": (errors.Unprobed,),
    "environment": (errors.EnvironmentFault, errors.DeviceFault, MemoryError, OSError),
}

Supervisor = BlockingChannel[ToWorker]


class Start(msgspec.Struct):
    supervisor_pid: int
    control_fd: int
    pulse_fd: int
    shared_memory_fd: int
    prepare: Prepare
    order: Load | None = None


class _Loaded(NamedTuple):
    vetted: Vetted
    engines: Sequence[Engine]
    code: HostedCode | None = None


def run_worker(supervisor_pid: int, control_fd: int, pulse_fd: int, shared_memory_fd: int) -> NoReturn:
    supervisor: Supervisor = BlockingChannel(socket.socket(fileno=control_fd), ToWorker)
    # The supervisor speaks only once it has become this process's parent.
    prepare = supervisor.receive()
    assert isinstance(prepare, Prepare)
    _live(Start(supervisor_pid, control_fd, pulse_fd, shared_memory_fd, prepare), supervisor)


def resume_worker(start: Start) -> NoReturn:
    _live(start, BlockingChannel(socket.socket(fileno=start.control_fd), ToWorker))


def _live(start: Start, supervisor: Supervisor) -> NoReturn:
    become_child("worker", start.supervisor_pid)
    for descriptor in (start.control_fd, start.pulse_fd, start.shared_memory_fd):
        os.set_inheritable(descriptor, False)
    shared_memory = map_shared_memory(start.shared_memory_fd)
    try:
        if start.prepare.engine is not None:
            open_engine(start.prepare.engine).claim_device(start.prepare.options, shared_memory)
        order = start.order or _await_order(supervisor)
        with _first_to_be_killed():
            loaded = _host(start, order) if order.files.hosted else _vet(start, order, supervisor)
    except Exception as error:
        supervisor.send(verdict_on(error))
        _exit(1)
    _give_back_memory()
    _serve(start, order, loaded, supervisor, shared_memory)


def _await_order(supervisor: Supervisor) -> Load:
    try:
        order = supervisor.receive()
    except EOFError:
        _exit(0)
    assert isinstance(order, Load)
    return order


def _vet(start: Start, order: Load, supervisor: Supervisor) -> _Loaded:
    approved = vet(order, start.prepare.options)
    _in_thread("remarks", partial(_report_remarks, approved.engine.remarks, supervisor))
    return _Loaded(approved.vetted, [BatchingEngine(runner, approved) for runner in approved.runners])


def _host(start: Start, order: Load) -> _Loaded:
    folder = private_copy(order)
    if start.order is None and (paths := runtime_of(order.files.dialect).python_path(folder, order.files)):
        _start_anew(msgspec.structs.replace(start, order=order), paths)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    code, vetted = start_hosted(order, start.prepare.options, folder)
    return _Loaded(vetted, [code], code)


def _start_anew(start: Start, paths: Sequence[Path]) -> NoReturn:
    """The forker has imported numpy and more, of which the model may have other versions."""
    saved = memory_file("start")
    os.pwrite(saved, msgspec.msgpack.encode(start), 0)
    for descriptor in (saved, start.control_fd, start.pulse_fd, start.shared_memory_fd):
        os.set_inheritable(descriptor, True)
    path = os.pathsep.join(filter(None, [*map(str, paths), os.environ.get("PYTHONPATH"), str(Path.cwd())]))
    # Without -P, the working folder would come first, and that may be the server's site-packages.
    command = [sys.executable, "-P", "-m", "serving.worker.resume", str(saved)]
    os.execve(sys.executable, command, {**os.environ, "PYTHONPATH": path})


def _serve(
    start: Start, order: Load, loaded: _Loaded, supervisor: Supervisor, shared_memory: memoryview
) -> NoReturn:
    vetted, code, schedule = loaded.vetted, loaded.code, loaded.vetted.declaration.schedule

    def new_job(peer: Peer, run: Run) -> Job:
        if code is not None:
            job = hosted_job(peer, run, shared_memory, schedule)
        else:
            inputs = {wire.name: from_wire(wire, shared_memory) for wire in run.inputs}
            kind, rows = batch_kind(inputs) if schedule.has_rows else (None, 1)
            job = Job(peer, run, inputs, None if run.alone else kind, rows or 1)
        if run.room is not None:
            job.room = shared_memory[run.room[0] : sum(run.room)]
        if run.mark is not None:
            job.mark = shared_memory[run.mark : run.mark + 1]
        return job

    def serve_lane(lane: int) -> None:
        lanes.serve(lane)
        if code is not None:
            code.close()

    plan, report = vetted.plan, code.report if code else bytes
    queue = queue_for(schedule, plan.max_rows)
    batches_freely = plan.max_rows > 1 and schedule.has_rows and not queue.has_policy
    takes_bundles = plan.is_quick and batches_freely and vetted.declaration.rerun == "always"
    intake = Intake(
        listen_at(order.address), supervisor, queue, new_job, report, plan.max_rows * takes_bundles
    )
    lanes = Lanes(loaded.engines, queue, intake, Pulse(start.pulse_fd), start.prepare.busy_poll_seconds)
    for lane in range(1, len(loaded.engines)):
        _in_thread(f"lane-{lane}", partial(serve_lane, lane))
    if code is not None or queue.has_policy:
        _in_thread("look-out", lanes.look_out)
    supervisor.send(vetted)
    _as_vital(partial(serve_lane, 0))  # in the main thread, where hosted code was made


def verdict_on(error: Exception) -> Failed:
    kind: FaultKind = next(
        (kind for kind, types in _FAULT_KINDS.items() if isinstance(error, types)), "content"
    )
    reason = str(error)
    if not isinstance(error, errors.LoadError | errors.DeviceFault):
        log.exception("the load failed")
        reason = f"{type(error).__name__}: {error}"
    return Failed(kind, reason.encode(errors="backslashreplace").decode())


@contextlib.contextmanager
def _first_to_be_killed() -> Iterator[None]:
    """If two versions do not fit in memory, the kernel should end the one that is not serving."""
    score = Path("/proc/self/oom_score_adj")
    usual = "0"
    with contextlib.suppress(OSError):
        usual = Path(f"/proc/{os.getppid()}/oom_score_adj").read_text()
        score.write_text("1000")
    yield
    with contextlib.suppress(OSError):
        score.write_text(usual)


def _give_back_memory() -> None:
    """Vetting leaves engines and copies behind, which glibc would keep."""
    gc.collect()
    gc.freeze()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _report_remarks(remarks: Callable[[], list[str]], supervisor: Supervisor) -> None:
    reported: list[str] = []
    while True:
        if (current := list(remarks())) != reported:
            supervisor.send(Remarks(reported := current))
        time.sleep(_REMARKS_SECONDS)


def _in_thread(name: str, work: Callable[[], None]) -> None:
    threading.Thread(target=_as_vital, args=(work,), name=name, daemon=True).start()


def _as_vital(work: Callable[[], None]) -> NoReturn:
    """The worker ends with it. The routers send its requests to its replacement."""
    try:
        work()
    except errors.DeviceFault as fault:
        log.error("exiting after a device fault: %s", fault)
    except BaseException:
        log.exception("exiting after an unexpected error")
    else:
        _exit(0)
    _exit(1)


def _exit(status: int) -> NoReturn:
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(status)
