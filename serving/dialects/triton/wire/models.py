"""The served models as this protocol shows them, whichever dialect loaded them."""

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from tritonclient.grpc import model_config_pb2

from serving.core.declaration import Declaration, Served
from serving.core.dialect import Backend
from serving.core.errors import InvalidRequest, NotFound, Unavailable, quote
from serving.core.spec import DYNAMIC, ModelSpec, TensorSpec
from serving.core.tensor import DTYPE_BY_NAME
from serving.dialects.triton.details import Details, read_details
from serving.dialects.triton.questions import read_notice
from serving.dialects.triton.wire.statuses import unknown_model
from serving.dialects.triton.wire.tensors import DATATYPES

ONLY_VERSION = "1"  # of a model whose dialect does not number its versions
LOD_SUFFIX = ".lod"

_ADVERTISED_ROWS = 1024  # other dialects set no limit, which a config cannot say
_IMAGE_CHANNELS = (1, 3)


class Models:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.is_repository = backend.config.dialect == "triton"

    def label(self, version: str) -> str:
        if not version:
            return ""
        if not (version.isascii() and version.isdigit()):
            # Triton's own example client looks for these words.
            raise InvalidRequest(
                f"failed to get model version from specified version string {quote(version)}"
            )
        label = version.lstrip("0") or "0"
        return "" if label == ONLY_VERSION and not self.is_repository else label

    def served(self, name: str, version: str) -> Served | None:
        """None while its first version loads."""
        try:
            return self._backend.served(name, version and self.label(version))
        except NotFound:
            raise unknown_model(name, version) from None

    def details(self, name: str, version: str) -> Details:
        served = self.served(name, version)
        if served is None:
            raise Unavailable(f"model {quote(name)} is still loading")
        return details_of(served.declaration)

    def is_ready(self, name: str, version: str) -> bool:
        if not self._backend.has_worker(name, self.label(version)):
            return False
        served = self.served(name, version)
        return not any(
            served and (word.name, word.label) == (name, served.label) and word.until > time.monotonic()
            for word in (read_notice(self._backend.notice).not_ready if self.is_repository else ())
        )

    def versions(self, name: str) -> list[str]:
        labels = [label for label in self._backend.labels().get(name, ()) if label]
        return sorted(labels, key=lambda label: (len(label), label)) or [ONLY_VERSION]


def details_of(declaration: Declaration) -> Details:
    if declaration.dialect == "triton":
        return read_details(declaration.details)
    return _describe(declaration.spec)


def datatype_of(tensor: Any) -> str:
    """Of a config's input or output."""
    name: str = model_config_pb2.DataType.Name(tensor.data_type)
    return name.removeprefix("TYPE_").replace("STRING", "BYTES")


def shape_of(config: Any, tensor: Any) -> list[int]:
    return [DYNAMIC, *tensor.dims] if config.max_batch_size else list(tensor.dims)


@lru_cache(16)
def _describe(spec: ModelSpec) -> Details:
    is_batched = all(
        own.shape and len(own.shape) > 1 and own.shape[0] == DYNAMIC and not own.lod_levels
        for own in (*spec.inputs, *spec.outputs)
    )
    config = model_config_pb2.ModelConfig(
        platform="paddle",
        backend="paddle",
        max_batch_size=_ADVERTISED_ROWS if is_batched else 0,
        input=_describe_tensors(spec.inputs, is_batched),
        output=_describe_tensors(spec.outputs, is_batched),
    )
    for tensor in config.input:
        if is_batched and len(tensor.dims) == 3 and tensor.dims[0] in _IMAGE_CHANNELS:
            tensor.format = tensor.FORMAT_NCHW
    return Details(config, {})


def _describe_tensors(specs: Sequence[TensorSpec], is_batched: bool) -> list[dict[str, object]]:
    tensors: list[dict[str, object]] = []
    for spec in specs:
        name = spec.alias or spec.name
        datatype = DATATYPES.get(DTYPE_BY_NAME[spec.dtype], "INVALID") if spec.dtype else "INVALID"
        dims = (DYNAMIC,) if spec.shape is None else spec.shape[is_batched:]
        tensors.append(
            {"name": name, "data_type": f"TYPE_{datatype.replace('BYTES', 'STRING')}", "dims": dims}
        )
        if spec.lod_levels and not spec.hide_lod:
            tensors.append({"name": name + LOD_SUFFIX, "data_type": "TYPE_INT32", "dims": (DYNAMIC,)})
    return tensors
