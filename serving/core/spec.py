"""What a version is made of, and what it takes and gives."""

from typing import Literal

from msgspec import Struct

DYNAMIC = -1

Format = Literal[
    "paddle",
    "paddle_pir",
    "onnx",
    "torchscript",
    "torch_export",
    "openvino_ir",
    "tf_graphdef",
    "tf_savedmodel",
    "code",
]


class TensorSpec(Struct, frozen=True):
    """An input or output, as the model itself declares it."""

    name: str
    dtype: str | None = None  # a numpy name, "object" for strings; None if the model does not say
    shape: tuple[int, ...] | None = None  # DYNAMIC for a free axis; None if even the rank is unknown
    lod_levels: int = 0
    alias: str = ""  # the config's name for it; engines leave this empty
    hide_lod: bool = False  # the config says that this output has none, so replies leave it out
    optional: bool = False


class ModelSpec(Struct, frozen=True):
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]


class ConfiguredTensor(Struct, frozen=True):
    """What a dialect's config says about an input or output. The model's own word counts for more."""

    name: str
    alias: str
    dtype: str | None = None
    shape_hint: tuple[int, ...] = ()  # good for guessing a probe, never for validation
    has_lod: bool = False


class ModelFiles(Struct, frozen=True):
    """A model as a dialect's layout found it. Paths are relative to the model's folder."""

    format: Format
    graph: str
    params: str | None = None  # Paddle's combined parameter file, if there is one
    # What a snapshot copies: every file of the model, config included. An empty folder ends in a slash.
    members: tuple[str, ...] = ()
    feeds: tuple[ConfiguredTensor, ...] = ()
    fetches: tuple[ConfiguredTensor, ...] = ()
    dialect: str = "paddle"
    label: str = ""
    settings: bytes = b""  # the dialect's own, for its runtime
    hosted: bool = False  # the dialect's runtime runs it, as it must for the format "code"
    load_timeout: float | None = None  # in place of the server's
    imports: tuple[str, ...] = ()  # slow modules that hosted code needs, to import before workers are forked
