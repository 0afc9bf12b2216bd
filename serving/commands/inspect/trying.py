"""Loads a model on its reference engine, and looks for a request that it answers."""

import itertools
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from serving.client.v2 import BINARY_ONLY, LOD_SUFFIX
from serving.core.errors import LoadError, ServingError
from serving.core.inspection import Found
from serving.core.options import EngineOptions, Setup
from serving.core.request import Request
from serving.core.spec import ModelFiles, ModelSpec
from serving.core.tensor import Array, NamedTensor, Tensor
from serving.dialects.table import runtime_of
from serving.engines.catalog import REFERENCE_ENGINES, open_engine
from serving.vetting.examples import FOLDER, example_members, read_examples
from serving.vetting.probes import invent_requests
from serving.vetting.runs import TensorModel

_MOST_WRITTEN_OUT = 64  # elements of one input
# For TorchScript, which declares nothing: an image, tokens, or a row of numbers.
_USUAL_INPUTS = (
    ("float32", (1, 3, 224, 224)),
    ("float32", (1, 1, 28, 28)),
    ("int64", (1, 16)),
    *(("float32", (1, width)) for width in range(1, 1025)),
)


class Tried(NamedTuple):
    spec: ModelSpec | None = None
    inputs: dict[str, Array] | None = None
    was_run: bool = False
    notes: tuple[str, ...] = ()
    problem: str = ""


def is_sent_as_zeros(array: Array) -> bool:
    """Since its values would not fit into a command, or into JSON."""
    return array.size > _MOST_WRITTEN_OUT or array.dtype in BINARY_ONLY


def try_model(found: Found) -> Tried:
    if found.files is None:
        note = "This is what its config says. It was not run, so the call's values are only a guess."
        return _guess(found.spec, note) if found.spec else Tried()
    # A damaged graph can crash its loader, and engines print as they please.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), os.dup2, (2, 1)) as child:
        try:
            return child.submit(_load_and_run, found, found.files).result()
        except BrokenProcessPool:
            return Tried(problem="its engine crashed on it")


def _guess(spec: ModelSpec, note: str) -> Tried:
    needed = ModelSpec(tuple(own for own in spec.inputs if not own.optional), ())
    request = next(invent_requests(needed, ModelFiles("code", "")), None)
    return Tried(spec, _arrays(_for_a_command(request, True)) if request else None, notes=(note,))


def _load_and_run(found: Found, files: ModelFiles) -> Tried:
    try:
        name = REFERENCE_ENGINES[files.format]
        engine = open_engine(name).load(found.folder, files, Setup(name), EngineOptions())
        model = TensorModel(engine.new_runner().run, engine.spec, files)
        if files.hosted:
            return _guess(model.declaration.spec, "It keeps sequences, and was not run.")
        refusal = ""
        for request in _requests(found, files, model):
            try:
                model.run(request, model.signature.bind(request))
            except (ServingError, LoadError) as error:
                refusal = refusal or " ".join(str(error).split())[:200]
            else:
                return Tried(model.declaration.spec, _arrays(request), was_run=True)
        note = f"No request was found that it answers, so add one in {FOLDER}/. {refusal}"
        return _guess(model.declaration.spec, note.strip())
    except LoadError as error:
        return Tried(problem=str(error))


def _requests(found: Found, files: ModelFiles, model: TensorModel) -> Iterator[Request]:
    """Its publisher's come first."""
    spec = model.signature.spec
    examples = read_examples(found.folder, replace(files, members=tuple(example_members(found.folder))), spec)
    warmups = runtime_of(files.dialect).warmups(found.folder, files, model.declaration)
    for request in itertools.chain((example.request for example in examples), warmups):
        yield _for_a_command(request, False)
    for request in invent_requests(spec, files):
        yield _for_a_command(request, True)
    for dtype, shape in _USUAL_INPUTS if any(own.dtype is None for own in spec.inputs) else ():
        tensor = Tensor(np.ones(shape, dtype))
        yield _for_a_command(Request("", [NamedTensor(s.name, s.alias, tensor) for s in spec.inputs]), True)


def _for_a_command(request: Request, is_invented: bool) -> Request:
    inputs = []
    for given in request.inputs:
        array = given.tensor.array
        if is_sent_as_zeros(array):
            array = np.full_like(array, b"" if array.dtype.hasobject else 0)
        elif is_invented and array.dtype.kind == "f":
            array = np.ones_like(array)
        inputs.append(NamedTensor(given.name, given.alias, Tensor(array, given.tensor.lod)))
    return Request("", inputs)


def _arrays(request: Request) -> dict[str, Array]:
    arrays = {}
    for given in request.inputs:
        arrays[name := given.alias or given.name] = given.tensor.array
        if given.tensor.lod:
            arrays[name + LOD_SUFFIX] = np.array(given.tensor.lod[0], np.int32)
    return arrays
