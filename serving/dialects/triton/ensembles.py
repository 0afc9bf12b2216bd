"""Translates `ensemble_scheduling` into a graph."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from serving.core.declaration import Declaration, Schedule, Served
from serving.core.errors import ContentFault
from serving.core.fleet import WantedGraph
from serving.core.graph import REQUEST, Graph, Route, Source, Step
from serving.core.spec import ModelFiles, TensorSpec
from serving.dialects.triton.config import ModelConfig, Options, config_of, labels_of, pack_settings
from serving.dialects.triton.declaring import declare_config, spec_of
from serving.dialects.triton.details import pack_details, read_details
from serving.dialects.triton.folders import shared_files
from serving.dialects.triton.layout import claim_name, read_labels

PLATFORM = "ensemble"


@dataclass(frozen=True)
class Ensemble:
    files: ModelFiles  # only its settings matter, since nothing of it is loaded
    routes: tuple[Route, ...]
    problem: str = ""  # its folder has since stopped making sense

    def wanted(self, origin: Path, labels: tuple[str, ...], awaited: bool) -> WantedGraph:
        config = config_of(self.files).SerializeToString(deterministic=True)
        revision = hashlib.sha256(config + msgspec.msgpack.encode((self.problem, labels_of(self.files))))
        return WantedGraph(revision.hexdigest(), self.routes, self._link, origin, labels, awaited)

    def _link(self, served: Mapping[Route, Served]) -> Declaration:
        if self.problem:
            raise ContentFault(self.problem)
        config = config_of(self.files)
        configs = {route: read_details(each.declaration.details).config for route, each in served.items()}
        for (model, _), own in configs.items():
            if 0 < own.max_batch_size < config.max_batch_size:
                raise ContentFault(
                    f"its max_batch_size is {config.max_batch_size}, "
                    f"but that of its step {model!r} is only {own.max_batch_size}"
                )
        decoupled = any(own.model_transaction_policy.decoupled for own in configs.values())
        config.model_transaction_policy.decoupled = decoupled
        declaration = declare_config(self.files, config)
        graph = _graph(config, configs)
        # An output without labels of its own has those of the step that gives it.
        given = {
            step.name: read_details(served[step.model, step.label].declaration.details)
            for step in graph.steps
        }
        labels = {
            name: given[source.step].labels[source.tensor]
            for name, source in graph.outputs.items()
            if source.step and source.tensor in given[source.step].labels
        }
        details = pack_details(config, labels | read_details(declaration.details).labels)
        policies = filter(None, (each.declaration.schedule.sequences for each in served.values()))
        sequences = max(policies, key=lambda policy: policy.idle_seconds, default=None)
        schedule = Schedule(has_rows=config.max_batch_size > 0, sequences=sequences)
        return replace(declaration, details=details, graph=graph, schedule=schedule, rerun="never")


def is_ensemble(config: ModelConfig) -> bool:
    return bool(config.platform == PLATFORM or config.HasField("ensemble_scheduling"))


def read_ensemble(folder: Path, config: ModelConfig, options: Options) -> Ensemble:
    """Blocking. Raises `ContentFault` or `OSError`."""
    if config.platform not in ("", PLATFORM) or config.backend not in ("", PLATFORM):
        raise ContentFault("it has ensemble_scheduling, so its platform must be 'ensemble', with no backend")
    if not config.ensemble_scheduling.step:
        raise ContentFault("an ensemble needs ensemble_scheduling, with at least one step")
    for field in ("instance_group", "model_warmup"):
        if getattr(config, field):
            raise ContentFault(f"an ensemble has no workers, so {field} belongs in its steps' configs")
    claim_name(config, folder.name)
    config.platform = PLATFORM
    labels = read_labels(folder, config, tuple(shared_files(folder)))
    files = ModelFiles("code", "", settings=pack_settings(config, options, folder.name, labels))
    return Ensemble(files, tuple(dict.fromkeys(map(_route, config.ensemble_scheduling.step))))


def _route(step: Any) -> Route:
    return step.model_name, str(step.model_version) if step.model_version > 0 else ""


def _graph(config: ModelConfig, configs: Mapping[Route, ModelConfig]) -> Graph:
    written = list(config.ensemble_scheduling.step)
    models = [step.model_name for step in written]
    names = [model if models.count(model) == 1 else f"{model} #{n}" for n, model in enumerate(models, 1)]
    owners = {REQUEST: config} | {name: configs[_route(s)] for name, s in zip(names, written, strict=True)}
    sources = {tensor.name: Source(REQUEST, tensor.name) for tensor in config.input}
    for name, step in zip(names, written, strict=True):
        for own, shared in sorted(step.output_map.items()):
            if shared in sources:
                other = f"step {sources[shared].step!r}" if sources[shared].step else "the request"
                raise ContentFault(f"step {name!r} gives the tensor {shared!r}, and so does {other}")
            sources[shared] = Source(name, own)

    def wire(taker: str, takes: Sequence[TensorSpec], wanted: Mapping[str, str]) -> dict[str, Source]:
        ranks, wired = {own.name: len(own.shape or ()) for own in takes}, {}
        for own, shared in wanted.items():
            if (source := sources.get(shared)) is None:
                who = f"step {taker!r}" if taker else "its output"
                raise ContentFault(f"{who} needs the tensor {shared!r}, which no step and no input gives")
            is_alike = bool(owners[source.step].max_batch_size) == bool(owners[taker].max_batch_size)
            wired[own] = source if is_alike else replace(source, rank=ranks.get(own))
        return wired

    steps = tuple(
        Step(
            name,
            *_route(step),
            inputs=wire(name, spec_of(owners[name]).inputs, dict(sorted(step.input_map.items()))),
            streams=owners[name].model_transaction_policy.decoupled,
        )
        for name, step in zip(names, written, strict=True)
    )
    inner = spec_of(config, reshaped=True)
    outputs = wire(REQUEST, inner.outputs, {own.name: own.name for own in inner.outputs})
    return Graph(steps, outputs, inner_spec=inner)
