"""Translates a workflow's archive into a graph, and the settings of its steps."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from monitor import disk
from monitor.errors import UpdateError
from serving.core.declaration import Rerun
from serving.core.errors import ContentFault
from serving.core.graph import Graph, Step
from serving.dialects.torchserve.errors import refusal
from serving.dialects.torchserve.messages import MAX_WORKERS, Register, RegisterWorkflow
from serving.dialects.torchserve.model_config import Count
from serving.dialects.torchserve.unpacking import extract, member, read_member

_MANIFEST = "WAR-INF/MANIFEST.json"

Workers = Annotated[int, Meta(ge=0, le=MAX_WORKERS)]


class _About(Struct, rename="camel"):
    spec_file: str
    handler: str
    workflow_name: str = ""


class _Manifest(Struct):
    workflow: _About


class _Spec(Struct):
    dag: Annotated[dict[str, list[str | None] | None], Meta(min_length=1)]  # each node's successors
    models: dict[str, Any] = {}  # shared settings, among the models


class NodeSettings(Struct, rename="kebab"):
    url: str = ""
    min_workers: Workers = 1
    max_workers: Workers = 1
    batch_size: Count = 1
    max_batch_delay: Count = 50
    timeout_ms: Count = 10_000
    rerun: Rerun | None = field(name="hotserve_rerun", default=None)


class Plan(Struct):
    name: str
    graph: Graph
    calls: list[Register]  # one for each step; a function's has no `url`
    shared: NodeSettings
    dag: str  # as TorchServe shows it
    notes: tuple[str, ...]


def read_plan(source: Path, call: RegisterWorkflow, files: Path) -> Plan:
    """Blocks, and raises `ServingError`. It leaves in `files` what the functions run from: the archive
    without its spec and manifest, so that a change to those alone makes no new version of a function."""
    try:
        extract(source, files)
        about = read_member(files, _MANIFEST, _Manifest).workflow
        member(files, about.handler)
        plan = _plan(read_member(files, about.spec_file, _Spec), about, call)
        member(files, about.spec_file).unlink()
        disk.remove((files / _MANIFEST).parent)
    except (UpdateError, OSError, ValueError) as error:
        raise refusal(400, "InvalidWorkflow", f"{source.name}: {error}") from None
    except ContentFault as error:
        raise refusal(400, "InvalidDAG", f"{source.name}: {error}") from None
    return plan


def _plan(spec: _Spec, about: _About, call: RegisterWorkflow) -> Plan:
    if not (name := call.workflow_name or about.workflow_name):
        raise UpdateError("the workflow has no name")
    models = {key: value for key, value in spec.models.items() if isinstance(value, dict)}
    given = {key: value for key, value in spec.models.items() if key not in models}
    shared = _settings("models", given)
    dag = {node: [each for each in after or () if each and each.strip()] for node, after in spec.dag.items()}
    steps, calls = [], []
    for node in dict.fromkeys([*dag, *(each for after in dag.values() for each in after)]):
        if node in models:
            own, handler = _settings(f"step {node!r}", given | models[node]), ""
            if not own.url:
                raise UpdateError(f"step {node!r} has no url")
        else:
            own = NodeSettings(max_batch_delay=0, timeout_ms=shared.timeout_ms, rerun=shared.rerun)
            handler = f"{about.handler}:{node}"
        parents = tuple(each for each in dag if node in dag[each])
        steps.append(Step(node, f"{name}__{node}", after=parents, timeout=own.timeout_ms / 1000))
        calls.append(_registering(steps[-1].model, handler, own, call))
    graph = Graph(tuple(steps), after=tuple(step.name for step in steps if not dag.get(step.name)))
    graph.in_order()
    keys = {str(key) for each in (given, *models.values()) for key in each}
    notes = tuple(f"{key} is not honoured" for key in sorted(keys - {*NodeSettings.__struct_encode_fields__}))
    shown = ", ".join(f"{node}=[{', '.join(after)}]" for node, after in dag.items())
    return Plan(name, graph, calls, shared, f"{{{shown}}}", notes)


def _settings(subject: str, given: dict[str, Any]) -> NodeSettings:
    try:
        return msgspec.convert(given, NodeSettings, strict=False)
    except msgspec.ValidationError as error:
        raise UpdateError(f"a setting of {subject} is wrong: {error}") from None


def _registering(model: str, handler: str, own: NodeSettings, call: RegisterWorkflow) -> Register:
    return Register(
        own.url,
        model,
        handler,
        batch_size=own.batch_size,
        max_batch_delay=own.max_batch_delay,
        initial_workers=max(own.min_workers, own.max_workers, 1),
        response_timeout=call.response_timeout,
        startup_timeout=call.startup_timeout,
        hotserve_rerun=own.rerun,
    )
