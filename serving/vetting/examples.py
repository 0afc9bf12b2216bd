"""The example requests that a release may carry, with the answers that its publisher expects."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Struct

from serving.core.errors import ContentFault
from serving.core.request import Request
from serving.core.spec import ModelFiles, ModelSpec, TensorSpec
from serving.core.tensor import DTYPE_BY_NAME, Array, Lod, NamedTensor, Tensor
from serving.vetting.evidence import difference, is_exact, magnitude

FOLDER = "hotserve_examples"


class _Described(Struct, forbid_unknown_fields=True):
    data: Any = None
    file: str | None = None
    lod: Lod = ()


_Value = _Described | list[Any] | int | float | str | bool


class _Written(Struct, forbid_unknown_fields=True):
    inputs: dict[str, _Value]
    outputs: dict[str, _Value] = msgspec.field(default_factory=dict)
    tolerance: Annotated[float, Meta(ge=0)] | None = None


class Example(NamedTuple):
    name: str
    request: Request
    expected: dict[str, Tensor]
    tolerance: float | None

    def check(self, outputs: Sequence[NamedTensor], usual_tolerance: float) -> None:
        given = {name: output.tensor for output in outputs for name in (output.name, output.alias)}
        allowed = usual_tolerance if self.tolerance is None else self.tolerance
        for name, expected in self.expected.items():
            if complaint := _mismatch(given.get(name), expected, allowed):
                raise ContentFault(f"it fails its example {self.name}: output {name!r} {complaint}")


def example_members(folder: Path) -> list[str]:
    found = (folder / FOLDER).glob("[!.]*")
    return [f"{FOLDER}/{path.name}" for path in found if path.suffix.lower() in (".json", ".npy")]


def read_examples(folder: Path, files: ModelFiles, spec: ModelSpec) -> Iterator[Example]:
    for name in files.members:
        if name.startswith(f"{FOLDER}/") and name.lower().endswith(".json"):
            try:
                written = msgspec.json.decode((folder / name).read_text("utf-8-sig"), type=_Written)
                inputs = _tensors(written.inputs, spec.inputs, folder / FOLDER, _as_input)
                expected = _tensors(written.outputs, spec.outputs, folder / FOLDER, lambda array, _: array)
            except (msgspec.DecodeError, ValueError, TypeError, OverflowError, EOFError) as error:
                raise ContentFault(f"the example {name} cannot be read: {error}") from None
            named = [NamedTensor(key, key, tensor) for key, tensor in inputs.items()]
            yield Example(name, Request("", named), expected, written.tolerance)


def _tensors(
    values: Mapping[str, _Value],
    declared: Sequence[TensorSpec],
    folder: Path,
    fit: Callable[[Array, str | None], Array],
) -> dict[str, Tensor]:
    dtypes = {name: own.dtype for own in declared for name in (own.name, own.alias)}
    tensors = {}
    for name, value in values.items():
        described = value if isinstance(value, _Described) else _Described(value)
        if described.file is None:
            array = np.asarray(described.data)
        elif described.file in (path.name for path in folder.iterdir()):
            array = np.load(folder / described.file, allow_pickle=False)
        else:
            raise ValueError(f"there is no .npy file {described.file!r} beside it")
        if array.dtype.kind in "US":
            array = (np.char.encode(array) if array.dtype.kind == "U" else array).astype(object)
        elif array.dtype.kind not in "biufc":
            raise ValueError(f"{name!r} holds neither numbers nor strings")
        tensors[name] = Tensor(fit(array, dtypes.get(name)), described.lod)
    return tensors


def _as_input(array: Array, dtype: str | None) -> Array:
    """JSON has no types. A value that the input's type cannot hold is left for the signature to refuse."""
    if array.dtype.hasobject or dtype == "object":
        return array
    converted = array.astype(DTYPE_BY_NAME[dtype or ("float32" if array.dtype.kind == "f" else "int64")])
    return array if is_exact(converted) and not np.array_equal(converted, array) else converted


def _mismatch(given: Tensor | None, expected: Tensor, allowed: float) -> str | None:
    if given is None:
        return "is missing"
    actual, wanted = given.array, expected.array
    if actual.shape != wanted.shape:
        return f"has shape {list(actual.shape)}, not {list(wanted.shape)}"
    if expected.lod and given.lod != expected.lod:
        return f"has lod {given.lod}, not {expected.lod}"
    if is_exact(actual) or wanted.dtype.hasobject:
        return None if np.array_equal(actual, wanted) else "has other values"
    wanted = wanted.astype(np.result_type(wanted, np.float64))
    error, scale = difference(actual.astype(wanted.dtype), wanted), magnitude(wanted) or 1.0
    if error <= allowed * scale:
        return None
    return f"is off by {error / scale:.2g} of its largest value, and {allowed:g} is allowed"
