"""What passes between a graph's steps."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from serving.core.declaration import Declaration, Served
from serving.core.errors import ContentFault
from serving.core.graph import REQUEST, Graph, Route, Source, Step
from serving.core.request import Request, Response
from serving.core.signature import Signature, matches_shape
from serving.core.spec import DYNAMIC, TensorSpec
from serving.core.tensor import NamedTensor, Tensor, Tensors

Replies = Mapping[str, Response]  # of the steps that one follows; the graph's request is under `REQUEST`


class Wiring(Protocol):
    """Runs in a gateway, so it must be quick and run no user's code. It may raise `ServingError`."""

    def request_for(self, step: Step, request: Request, replies: Replies) -> Request | Response | None:
        """A response skips the step, and stands for its reply; None stands for an empty one. To a request
        the executor adds the step's route, and the deadline, name, priority and sequence of the graph's."""

    def answer(self, request: Request, replies: Replies) -> Response: ...


class TensorWiring:
    """Passes tensors by name, and skips the steps that no wanted output depends on."""

    def __init__(self, graph: Graph, signature: Signature) -> None:
        self._graph = graph
        self._signature = signature
        names = {name: own.name for own in signature.spec.outputs for name in (own.name, own.alias)}
        # By step: the outputs of the graph that it leads to, under either name, and its own that are used.
        self._leads_to: dict[str, set[str]] = {step.name: set() for step in graph.steps} | {REQUEST: set()}
        self._used: dict[str, dict[str, None]] = {name: {} for name in self._leads_to}
        for known_as, name in names.items():
            self._use(graph.outputs[name], {known_as})
        for step in reversed(graph.in_order()):
            for source in step.inputs.values():
                self._use(source, self._leads_to[step.name])

    def _use(self, source: Source, leads_to: set[str]) -> None:
        self._leads_to[source.step] |= leads_to
        self._used[source.step][source.tensor] = None

    def request_for(self, step: Step, request: Request, replies: Replies) -> Request | Response | None:
        if request.outputs and self._leads_to[step.name].isdisjoint(request.outputs):
            return None
        if notice := _notice(replies):
            return notice
        inputs = [NamedTensor(name, name, tensor) for name, tensor in _gather(step.inputs, replies).items()]
        return Request("", inputs, list(self._used[step.name]), parameters=request.parameters)

    def answer(self, request: Request, replies: Replies) -> Response:
        if notice := _notice(replies):
            return notice
        outputs = self._signature.select(_gather(self._graph.outputs, replies), request.outputs)
        parameters = {
            key: value for each in replies.values() for key, value in (each.parameters or {}).items()
        }
        return Response("", outputs, parameters=parameters or None)


def _notice(replies: Replies) -> Response | None:
    """A reply that has a payload in place of tensors, such as an error within a stream, is for the client."""
    payloads = (reply.payload for step, reply in replies.items() if step and reply.payload is not None)
    return next((Response("", payload=payload) for payload in payloads), None)


def _gather(sources: Mapping[str, Source], replies: Replies) -> Tensors:
    """One that is missing is left out: it may be optional, and otherwise the signature will name it."""
    return {
        name: given.tensor if source.rank is None else _at_rank(given.tensor, source.rank)
        for name, source in sources.items()
        for given in replies[source.step].outputs
        if (given.alias or given.name) == source.tensor
    }


def _at_rank(tensor: Tensor, rank: int) -> Tensor:
    return Tensor(tensor.array.reshape(_shape_at_rank(tensor.array.shape, rank)), tensor.lod)


def _shape_at_rank(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    if len(shape) == rank - 1:
        return 1, *shape
    return shape[1:] if len(shape) == rank + 1 and shape[0] in (1, DYNAMIC) else shape


def check_graph(declaration: Declaration, served: Mapping[Route, Served]) -> None:
    """Raises `ContentFault`, naming the step, if it cannot run on these versions of its models."""
    graph = declaration.graph
    assert graph is not None
    own = graph.inner_spec or declaration.spec
    gives: dict[str, Sequence[TensorSpec]] = {REQUEST: own.inputs}
    for step in graph.in_order():
        spec = served[step.model, step.label].declaration.spec
        _check_inputs(f"step {step.name!r}", "input", step, spec.inputs, gives)
        gives[step.name] = spec.outputs
    _check_inputs("the graph", "output", graph.answer, own.outputs, gives)


def _check_inputs(
    who: str, kind: str, step: Step, takes: Sequence[TensorSpec], gives: Mapping[str, Sequence[TensorSpec]]
) -> None:
    if step.after:
        return
    by_name = {name: own for own in takes for name in (own.alias, own.name)}
    for name, source in step.inputs.items():
        giver = f"step {source.step!r}" if source.step else "the request"
        given = next((own for own in gives[source.step] if _known_as(source, own) == source.tensor), None)
        if name not in by_name:
            raise ContentFault(f"{who} has no {kind} {name!r}; it has {_listed(takes)}")
        if given is None and gives[source.step]:  # some models show their outputs only by running
            raise ContentFault(
                f"{who} needs {source.tensor!r} from {giver}, which has {_listed(gives[source.step])}"
            )
        if given is not None and not _fits(given, by_name[name], source.rank):
            raise ContentFault(
                f"{who} has {kind} {name!r} as {_described(by_name[name])}, "
                f"but {source.tensor!r} from {giver} is {_described(given)}"
            )
    fed = [by_name[name] for name in step.inputs]
    for own in takes:
        if own not in fed and not own.optional:
            raise ContentFault(f"nothing gives {who} its {kind} {own.alias or own.name!r}")


def _known_as(source: Source, own: TensorSpec) -> str:
    """A request's tensors have been bound to their names, and a reply's go by their aliases."""
    return own.name if source.step == REQUEST else own.alias or own.name


def _fits(given: TensorSpec, taken: TensorSpec, rank: int | None) -> bool:
    if None not in (given.dtype, taken.dtype) and given.dtype != taken.dtype:
        return False
    if given.shape is None or taken.shape is None:
        return True
    shape = given.shape if rank is None else _shape_at_rank(given.shape, rank)
    if len(shape) != len(taken.shape):
        return False
    sizes = [theirs if ours == DYNAMIC else ours for ours, theirs in zip(shape, taken.shape, strict=True)]
    return matches_shape(taken, sizes)


def _described(own: TensorSpec) -> str:
    return f"{own.dtype or 'any type'} of shape {'unknown' if own.shape is None else list(own.shape)}"


def _listed(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(repr(own.alias or own.name) for own in specs) or "none"
