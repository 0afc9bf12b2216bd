"""The steps between a decoded request and the core, and between a response and its encoding."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from serving.core.dialect import Backend
from serving.core.errors import quote
from serving.core.request import Parameters, Request, Response, SequenceStep
from serving.core.tensor import Array, NamedTensor, Tensor
from serving.dialects.triton.details import is_decoupled
from serving.dialects.triton.wire.classification import classify
from serving.dialects.triton.wire.lod import fold_lod, unfold_lod
from serving.dialects.triton.wire.models import ONLY_VERSION, Models, details_of
from serving.dialects.triton.wire.regions import Regions
from serving.dialects.triton.wire.requests import Asked, Window
from serving.dialects.triton.wire.statuses import unsupported
from serving.dialects.triton.wire.tensors import DATATYPES, from_raw, to_raw

_COST_PER_VALUE = 20  # in bytes of JSON
_FEW_VALUES = 64


class SharedInput(Struct, gc=False):
    name: str
    datatype: str
    shape: Sequence[int]
    window: Window


class Decoded(Struct, gc=False):
    asked: Asked  # its request's label is still the version that the client named
    shared: list[SharedInput]  # not read yet


class Output(Struct, gc=False):
    name: str
    datatype: str
    array: Array
    binary: bool
    window: Window | None = None  # where it has been written


class Unread(Struct):
    """The bytes of replies that wait for their clients, on all of a port's streams."""

    limit: int = 1 << 30
    size: int = 0


class Inferences:
    """What the calls of one port share."""

    def __init__(self, backend: Backend, regions: Regions, header_pattern: str) -> None:
        self.submit = backend.submit
        self.stopping = backend.stopping
        self.unread = Unread()
        self.models = Models(backend)
        self.regions = regions
        self.header_pattern = re.compile(header_pattern, re.IGNORECASE) if header_pattern else None
        self._withheld = "authorization" if backend.config.security.has_tokens else ""  # from models

    def forwarded(self, headers: Iterable[tuple[str, str | bytes]]) -> Parameters | None:
        pattern = self.header_pattern
        return pattern and {
            key: text
            for key, text in headers
            if isinstance(text, str) and pattern.search(key) and key != self._withheld
        }

    def admit(self, decoded: Decoded, forwarded: Parameters | None, may_stream: bool) -> bool:
        """Returns whether the model is decoupled."""
        request = decoded.asked.request
        decoupled = is_decoupled(self.models.served(request.model, request.label))
        if decoupled and not may_stream:
            raise unsupported(
                f"model {quote(request.model)} has a decoupled transaction policy, and needs a stream"
            )
        if request.label:
            request.label = self.models.label(request.label)
        if forwarded:
            request.parameters = (request.parameters or {}) | forwarded
        if not self.models.is_repository:
            fold_lod(request)
        if decoded.asked.wishes:
            for name, wish in decoded.asked.wishes.items():
                if wish.window is not None:
                    self.regions.check(name, wish.window)
        return decoupled

    def read_shared(self, decoded: Decoded) -> Decoded:
        self.regions.check_total(shared_size(decoded))
        inputs = list(decoded.asked.request.inputs)
        for given in decoded.shared:
            array = from_raw(
                given.name, given.datatype, given.shape, self.regions.read(given.name, given.window)
            )
            inputs.append(NamedTensor(given.name, "", Tensor(array)))
        decoded.asked.request.inputs = inputs
        return Decoded(decoded.asked, [])

    def outputs(self, asked: Asked, response: Response) -> list[Output]:
        outputs = []
        for output in response.outputs if self.models.is_repository else unfold_lod(response.outputs):
            name, array = output.alias or output.name, output.tensor.array
            if (datatype := DATATYPES.get(array.dtype)) is None:
                raise unsupported(f"output {quote(name)} is {array.dtype}, which this protocol cannot carry")
            wish = asked.wishes and (asked.wishes.get(name) or asked.wishes.get(output.name))
            if not wish:
                outputs.append(Output(name, datatype, array, asked.binary))
                continue
            if wish.classes:
                assert response.served is not None
                config, labels, _ = details_of(response.served.declaration)
                array = classify(name, array, wish.classes, labels.get(name, ()), config.max_batch_size > 0)
            elif wish.window is not None:
                self.regions.write(name, wish.window, to_raw(array))
            outputs.append(Output(name, DATATYPES[array.dtype], array, wish.binary, wish.window))
        return outputs


def first_part(outputs: Sequence[Output], count: int) -> list[Output]:
    return [replace(output, array=output.array[: len(output.array) // count]) for output in outputs]


def shared_size(decoded: Decoded) -> int:
    return sum(given.window.size for given in decoded.shared)


def version_of(response: Response) -> str:
    return (response.served and response.served.label) or ONLY_VERSION


def parameters_of(request: Request, response: Response) -> Parameters | None:
    """An ensemble's reply also repeats the request's place in its sequence."""
    declaration = response.served.declaration if response.served else None
    if declaration is None or declaration.graph is None or declaration.dialect != "triton":
        return response.parameters
    step = request.sequence or SequenceStep(0)
    own: Parameters = {"sequence_id": step.key, "sequence_start": step.start, "sequence_end": step.end}
    return own | (response.parameters or {})


def encoding_cost(asked: Asked, response: Response) -> int:
    cost = 0
    for output in response.outputs:
        array = output.tensor.array
        if array.size <= _FEW_VALUES and not array.dtype.hasobject:
            continue
        wish = asked.wishes.get(output.alias or output.name)
        if array.dtype.hasobject:
            cost += _COST_PER_VALUE * array.size + sum(map(len, array.flat[:1])) * array.size
        elif wish is not None and wish.window is not None:
            cost += array.nbytes // 4
        elif not (asked.binary if wish is None else wish.binary and not wish.classes):
            cost += _COST_PER_VALUE * array.size
    return cost
