"""`--model a b`: each model's outputs feed the next one's inputs of the same names."""

from collections.abc import Mapping, Sequence

from serving.core.declaration import Declaration, Served
from serving.core.graph import REQUEST, Graph, Route, Source, Step
from serving.core.spec import ModelSpec, TensorSpec


def link_chain(served: Mapping[Route, Served]) -> Declaration:
    specs = {model: each.declaration.spec for (model, _), each in served.items()}
    steps: list[Step] = []
    for model, spec in specs.items():
        if steps:
            before = steps[-1].name
            inputs = {own.name: Source(before, _feeder(own, specs[before].outputs)) for own in spec.inputs}
        else:
            inputs = {own.name: Source(REQUEST, own.name) for own in spec.inputs}
        steps.append(Step(model, model, inputs=inputs))
    first, last = specs[steps[0].name], specs[steps[-1].name]
    outputs = {own.name: Source(steps[-1].name, own.alias) for own in last.outputs}
    graph = Graph(tuple(steps), outputs)
    return Declaration("paddle", ModelSpec(first.inputs, last.outputs), rerun="never", graph=graph)


def _feeder(taker: TensorSpec, outputs: Sequence[TensorSpec]) -> str:
    """By the variables' names, as Paddle Serving does, and else by the configs' aliases."""
    by_name = [own for own in outputs if own.name == taker.name]
    by_alias = [own for own in outputs if own.alias in (taker.alias, taker.name)]
    return next((own.alias for own in (*by_name, *by_alias)), taker.name)
