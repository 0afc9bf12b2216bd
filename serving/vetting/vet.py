"""Loads a version in a worker, and decides whether and how it may serve."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from serving.channel.control import Load, Plan, Vetted
from serving.core.options import EngineName, EngineOptions, Setup
from serving.core.spec import ModelSpec
from serving.core.tensor import Tensors
from serving.dialects.table import runtime_of
from serving.engines.base import Runner, TensorEngine
from serving.engines.catalog import engines_for, open_engine
from serving.vetting.evidence import Probe, tolerance
from serving.vetting.runs import Runs, TensorModel, run_probes
from serving.vetting.trial import Trial
from serving.vetting.tuning import Tuner, gather_evidence

_MAX_PREPARED_SHAPES = 3


class Approved(NamedTuple):
    vetted: Vetted
    model: TensorModel
    engine: TensorEngine
    runners: list[Runner]  # one a lane, warm
    reference: Runner | None  # if another engine serves: it runs the requests which that engine refuses


class _Loader:
    """Loads engines, one of them perhaps ahead of need in a second thread."""

    def __init__(self, order: Load, options: EngineOptions) -> None:
        self._order = order
        self._options = options
        self._ahead: dict[Setup, Future[TensorEngine]] = {}

    def begin(self, setup: Setup) -> None:
        thread = ThreadPoolExecutor(1)
        self._ahead[setup] = thread.submit(self._load, setup)
        thread.shutdown(wait=False)

    def __call__(self, setup: Setup) -> TensorEngine:
        ahead = self._ahead.pop(setup, None)
        return ahead.result() if ahead else self._load(setup)

    def _load(self, setup: Setup) -> TensorEngine:
        return open_engine(setup.engine).load(
            Path(self._order.folder), self._order.files, setup, self._options
        )


def vet(order: Load, options: EngineOptions) -> Approved:
    """Raises `LoadError`, or whatever the engine raises."""
    reference_engine, *faster_engines = engines_for(order.files.format, options)
    base = Setup(options.engine or reference_engine, options.precision)
    load = _Loader(order, options)
    suggested = None if order.cautious else order.suggested
    if suggested and suggested.setup and suggested.setup.engine in faster_engines:
        load.begin(suggested.setup)
    reference = Trial(Setup(reference_engine), load(Setup(reference_engine)), options)
    model = TensorModel(reference.runner.run, reference.engine.spec, order.files)
    runs = run_probes(model, order, tolerance("fp32", options.gpu is not None))
    model.probes = []
    for request in runtime_of(order.files.dialect).warmups(
        Path(order.folder), order.files, model.declaration
    ):
        model.must_answer(request, f"its warm-up {request.name!r}")

    if suggested and suggested.setup and order.trust_suggested:
        plan, setup = suggested, suggested.setup
        chosen = reference if setup == reference.setup else Trial(setup, load(setup), options)
    else:
        candidates = _candidates(faster_engines, reference.engine.spec, options)
        chosen, plan = _choose(order, options, runs, reference, base, candidates, load)

    if plan.is_quick and plan.max_rows > 1:
        plan = replace(plan, max_rows=max(plan.max_rows, model.declaration.schedule.quick_rows))
    runners = [chosen.runner, *(chosen.engine.new_runner() for _ in range(plan.lanes - 1))]
    usual = _one_of_each_shape(runs.probes)[: 0 if order.cautious else _MAX_PREPARED_SHAPES]
    warmups, model.probes = _one_of_each_shape(model.probes), []
    for runner in runners:
        is_warm = runner is chosen.runner and plan.settled and not order.trust_suggested  # by tuning
        for inputs in (*usual, *warmups):
            runner.prepare(inputs, plan.max_rows)
        for inputs in warmups if is_warm else (*usual, *warmups):
            runner.run(inputs)
    fallback = reference.runner if chosen.setup.engine != reference_engine else None
    vetted = Vetted(model.declaration, plan, runs.replayed.answers, runs.synthetic, runs.replayed.drift)
    return Approved(vetted, model, chosen.engine, runners, fallback)


def _one_of_each_shape(probes: list[Probe]) -> list[Tensors]:
    return list(
        {tuple(t.array.shape for t in probe.inputs.values()): probe.inputs for probe in probes}.values()
    )


def _candidates(engines: list[EngineName], spec: ModelSpec, options: EngineOptions) -> list[EngineName]:
    # For an index that is out of range, OpenVINO answers with zeros where the reference refuses.
    takes_indices = any((own.dtype or "").startswith("int") for own in spec.inputs)
    takes_sequences = any(own.lod_levels for own in spec.inputs)  # it has no LoD
    return [] if options.engine or takes_indices or takes_sequences else engines


def _choose(
    order: Load,
    options: EngineOptions,
    runs: Runs,
    reference: Trial,
    base: Setup,
    engines: list[EngineName],
    load: _Loader,
) -> tuple[Trial, Plan]:
    if order.cautious:
        doubt = "an attempt to speed it up crashed or hung"
    elif not runs.probes:
        doubt = "no input could be invented for it, and it has had no real request"
    elif not runs.are_real:
        doubt = "it has had no real request"
    else:
        evidence = gather_evidence(reference, runs.probes)
        output = evidence.unproven_output()
        if output is None:
            return Tuner(reference, evidence, options, load).tune(base, engines, order.suggested)
        doubt = f"output {output!r} has been empty or near-constant so far"
    if base != reference.setup and not order.cautious:
        load(base)  # it may not serve unchecked, but the operator should hear now if it cannot even load
    notes = (f"unbatched and not sped up yet: {doubt}",)
    return reference, Plan(reference.setup, lanes=options.lanes, probed=bool(runs.probes), notes=notes)
