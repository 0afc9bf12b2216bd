"""A model that is made of calls to other models. Each dialect's form of this translates into a `Graph`."""

from graphlib import CycleError, TopologicalSorter

from msgspec import Struct, field

from serving.core.errors import ContentFault
from serving.core.spec import ModelSpec

Route = tuple[str, str]  # a model and a label

REQUEST = ""  # in place of a step's name: the graph's own request


class Source(Struct, frozen=True):
    step: str
    tensor: str
    # Where only one side has a batch axis: the taker's rank, for which a first axis of 1 is added or dropped.
    rank: int | None = None


class Step(Struct, frozen=True):
    """Runs once every step that it follows has replied, and again for each further reply of a stream."""

    name: str
    model: str
    label: str = ""
    inputs: dict[str, Source] = field(default_factory=dict)  # by the model's name for each
    after: tuple[str, ...] = ()  # further steps that it follows, for a dialect that wires whole replies
    streams: bool = False  # it may reply any number of times
    timeout: float = 0.0  # seconds; 0 leaves only the graph's deadline

    @property
    def follows(self) -> tuple[str, ...]:
        sources = (*(source.step for source in self.inputs.values()), *self.after)
        return tuple(dict.fromkeys(sources)) or (REQUEST,)


class Graph(Struct, frozen=True):
    steps: tuple[Step, ...]
    outputs: dict[str, Source] = field(default_factory=dict)
    after: tuple[str, ...] = ()  # as for a step: those from whose whole replies the answer is made
    helpers: tuple[Route, ...] = ()  # models that its steps call themselves, and that swap with it
    inner_spec: ModelSpec | None = None  # its tensors as its steps know them, if clients see other shapes

    @property
    def answer(self) -> Step:
        """The graph's own reply, as if it were a last step."""
        return Step(REQUEST, "", inputs=self.outputs, after=self.after)

    @property
    def routes(self) -> tuple[Route, ...]:
        return tuple(dict.fromkeys((*((step.model, step.label) for step in self.steps), *self.helpers)))

    def in_order(self) -> list[Step]:
        """Each step after those that it follows. Raises `ContentFault`."""
        by_name = {step.name: step for step in self.steps}
        if len(by_name) < len(self.steps) or REQUEST in by_name:
            raise ContentFault("each step needs a name of its own")
        for step in (*self.steps, self.answer):
            for name in set(step.follows) - by_name.keys() - {REQUEST}:
                who = f"step {step.name!r}" if step.name else "the answer"
                raise ContentFault(f"{who} follows {name!r}, and there is no such step")
        try:
            names = list(TopologicalSorter({step.name: step.follows for step in self.steps}).static_order())
        except CycleError as cycle:
            raise ContentFault(f"its steps form a cycle: {' -> '.join(map(repr, cycle.args[1]))}") from None
        return [by_name[name] for name in names if name != REQUEST]
