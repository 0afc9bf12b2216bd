"""Starts and vets the code that a dialect's runtime hosts. It never gets an invented request."""

import math
import shutil
import time
from pathlib import Path
from queue import SimpleQueue

from msgspec.structs import replace

from serving.channel.control import Load, Plan, Vetted
from serving.channel.data import End, Reply, Run, all_from_wire, error_from_wire, from_wire, new_run, to_wire
from serving.channel.process import free_own_children
from serving.core.declaration import Schedule
from serving.core.errors import LoadError
from serving.core.options import EngineOptions
from serving.core.request import Request
from serving.core.runtime import HostedCode
from serving.core.tensor import NamedTensor, Tensors
from serving.dialects.table import runtime_of, signature_of
from serving.vetting.drift import Answer
from serving.vetting.replay import Candidate, replay, run_examples
from serving.worker.host import WorkerHost
from serving.worker.jobs import Job, Peer, send_outboxes


def private_copy(order: Load) -> Path:
    """Made once: a worker that has started anew in the model's own environment finds it there."""
    name = order.model if Path(order.model).name == order.model not in ("", "..") else "model"
    folder = Path(order.scratch, name)
    if not folder.exists():
        shutil.copytree(order.folder, folder, copy_function=shutil.copy)
    return folder


def hosted_job(peer: Peer, run: Run, shared_memory: memoryview | None, schedule: Schedule) -> Job:
    """The inputs are copies, since hosted code may keep them after their shared memory is another's."""
    inputs, kinds = {}, []
    for wire in run.inputs:
        tensor = inputs[wire.name] = from_wire(wire, shared_memory)
        tensor.array = tensor.array.copy()
        kinds.append((wire.name, wire.name in schedule.ragged or wire.shape[1:]))
    if not (schedule.has_rows and kinds and run.inputs[0].shape):
        return Job(peer, run, inputs, None if run.alone else (), 1)
    return Job(peer, run, inputs, None if run.alone else frozenset(kinds), run.inputs[0].shape[0])


class _HostedModel(Candidate):
    def __init__(self, code: HostedCode) -> None:
        self.signature = signature_of(code.declaration)
        self.has_run = False
        self._code = code

    def run(self, request: Request, inputs: Tensors) -> Answer:
        inbox: SimpleQueue[tuple[Reply | End, Answer]] = SimpleQueue()

        def hear(*messages: Reply | End) -> None:
            for message in messages:
                outputs = all_from_wire(message.outputs) if isinstance(message, Reply) else []
                inbox.put((message, [_copy(output) for output in outputs]))

        wires = [to_wire(name, "", tensor) for name, tensor in inputs.items()]
        job = hosted_job(
            Peer(hear),
            new_run(0, request, wires, math.inf, False, None),
            None,
            self._code.declaration.schedule,
        )
        job.started_us = time.time_ns() // 1000
        job.is_postponed = True
        while job.is_postponed and not job.is_ended:
            job.is_postponed = False
            self._code.run([job])
            self.has_run = True
            send_outboxes([job])
        while True:  # the supervisor ends a load that hangs
            message, outputs = inbox.get()
            if isinstance(message, End) and message.error is not None:
                raise error_from_wire(message.error)
            if isinstance(message, End) or message.last:
                return outputs


def _copy(output: NamedTensor) -> NamedTensor:
    return replace(output, tensor=replace(output.tensor, array=output.tensor.array.copy()))


def start_hosted(order: Load, options: EngineOptions, folder: Path) -> tuple[HostedCode, Vetted]:
    runtime, host = runtime_of(order.files.dialect), WorkerHost(order, options, folder)
    free_own_children()
    try:
        code = runtime.host(folder, order.files, host)
        declaration, model = code.declaration, _HostedModel(code)
        for request in runtime.warmups(folder, order.files, declaration):
            model.must_answer(request, f"its warm-up {request.name!r}")
        run_examples(model, order, 0.0)
        # Only a successor needs them, and a replacement must not repeat their side effects.
        is_replayed = order.checks is not None and order.samples_are_real and declaration.rerun != "never"
        replayed = replay(model, order if is_replayed else replace(order, samples=()))
    except LoadError as error:
        raise type(error)(host.as_the_user_knows(str(error))) from None
    plan = Plan(None, declaration.schedule.max_rows, settled=True, probed=model.has_run)
    return code, Vetted(declaration, plan, replayed.answers, [], replayed.drift)
