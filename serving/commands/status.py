"""`status`: what a running server serves, and why."""

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from monitor.report import Report
from serving.commands.help_text import add_examples
from serving.commands.running import add_port_flag, choose_server
from serving.commands.terminal import harmless
from serving.machine import absolute
from serving.supervisor.admin import find_servers, send_command
from serving.supervisor.stamps import LEVELS_ABOVE
from serving.supervisor.status import Event, ModelStatus, ServerStatus, TrialStatus, WorkerStatus

_EVENTS_SHOWN = 5
_SILENT_AFTER_SECONDS = 90  # longer than a monitor ever backs off


def main(argv: Sequence[str], program: str) -> int:
    parser = argparse.ArgumentParser(program, description="Shows what a running server serves, and why.")
    add_port_flag(parser)
    parser.add_argument("--folder", help="show the server that watches this folder, such as a monitor's")
    parser.add_argument("--json", action="store_true", help="print everything, as JSON")
    add_examples(parser, "", "--port 8000 --json")
    flags = parser.parse_args(argv)
    try:
        status = _watcher_of(absolute(flags.folder)) if flags.folder else _ask(choose_server(flags.port))
    except (LookupError, OSError, msgspec.DecodeError) as error:
        print(error if isinstance(error, LookupError) else "no server of yours answered", file=sys.stderr)
        return 1
    if flags.json:
        print(msgspec.json.format(msgspec.json.encode(status).decode()))
    else:  # a reason may quote a release or a client
        print(harmless("\n".join(line.replace("\n", "\n      ") for line in _lines(status))))
    return 0


def _ask(server: str) -> ServerStatus:
    return msgspec.json.decode(send_command(server, "status"), type=ServerStatus)


def _watcher_of(folder: Path) -> ServerStatus:
    others = []
    for server in find_servers().values():
        with contextlib.suppress(OSError, msgspec.DecodeError):
            status = _ask(server)
            for served in (Path(model.folder) for model in status.models):
                if os.path.realpath(folder) in map(
                    os.path.realpath, [served, *served.parents[:LEVELS_ABOVE]]
                ):
                    return status
                others.append(f"\n  the one on port {status.port} serves {served}")
    raise LookupError(f"no server of yours on this machine is watching {folder}{''.join(others)}")


def _lines(status: ServerStatus) -> Iterator[str]:
    for model in status.models:
        yield from _model_lines(model)
    for gpu in status.gpus:
        busy = "" if gpu.utilisation is None else f", {gpu.utilisation:.0%} busy"
        memory = f"{gpu.memory_used_bytes >> 20} of {gpu.memory_total_bytes >> 20} MiB"
        yield f"gpu:{gpu.id} {gpu.name}: {memory}{busy}"
    yield f"{status.counters.succeeded} requests answered, {status.counters.failed} failed"


def _model_lines(model: ModelStatus) -> Iterator[str]:
    serving = "not served" if model.problem else "loading"
    if model.version:
        serving = f"version {_named(model.version, model.label)} since {_clock(model.since)}"
    yield f"{model.name}: {serving}, from {model.folder}"
    if model.problem:
        yield f"  NOT THE FOLDER'S CONTENT: {_event(model.problem)}"
    if model.trial:
        yield f"  {_trial(model.trial)}"
    elif model.candidate and model.version:
        yield f"  on its way: version {model.candidate}"
    if model.drift is not None:
        yield f"  drift from the version before: {model.drift:.3g}"
    yield from (f"  step {name}: version {version}" for name, version in (model.steps or {}).items())
    for worker in model.workers:
        yield f"  {_worker(worker)}"
        yield from (f"    {note}" for note in worker.notes)
    yield f"  monitor: {_monitor(model.monitor) if model.monitor else 'none has written to this folder'}"
    if earlier := [kept for kept in model.kept if kept.version != model.version]:
        names = [_named(kept.version, kept.label) + " (rolled back)" * kept.rolled_back for kept in earlier]
        yield f"  kept for a rollback: {', '.join(names)}"
    yield "  history:"
    yield from (f"    {_event(event)}" for event in model.history[-_EVENTS_SHOWN:])


def _worker(worker: WorkerStatus) -> str:
    details = [f"{worker.state} {worker.version} on {worker.device}"]
    if worker.setup:
        details += [worker.setup, f"{worker.lanes} lane(s)", f"batches of up to {worker.max_batch_rows}"]
        details += [f"drift {worker.drift:.2g}"] if worker.drift else []
        details += [] if worker.probed else ["UNPROBED"]
    return f"worker {worker.pid}: {', '.join(details)}"


def _trial(trial: TrialStatus) -> str:
    what = "on probation" if trial.canary_percent is None else f"a canary with {trial.canary_percent:g}%"
    return (
        f"version {trial.version} is {what} for {trial.seconds_left:.0f} s more: {trial.requests} requests, "
        f"and {trial.errors} errors and {trial.crashes} crashes where {trial.predecessor} answered"
    )


def _monitor(report: Report) -> str:
    parts = [f"{report.state} at {_clock(report.polled_at)}, following {report.location}"]
    is_silent = time.time() - report.polled_at > _SILENT_AFTER_SECONDS + 2 * report.interval
    if is_silent and report.state not in ("stopped", "downloading"):
        parts.append("SILENT SINCE THEN, so it may not be running")
    if report.error:
        reached = _clock(report.reached_at) if report.reached_at else "never"
        parts.append(f"{report.error} (remote last reached: {reached})")
    if report.changed_at:
        parts.append(f"the donefile last changed at {_clock(report.changed_at)}")
    if report.installed:
        parts.append(f"installed release {report.installed}")
    return "\n".join(parts)


def _named(digest: str, label: str) -> str:
    return f"{digest} (label {label})" if label else digest


def _event(event: Event) -> str:
    return f"{_clock(event.time)} {event.version or 'the folder'} {event.what}: {event.detail}"


def _clock(moment: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
