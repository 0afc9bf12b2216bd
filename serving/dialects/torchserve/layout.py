"""An unpacked archive, as the manager lays it out:

settings.json   `ModelSettings`
archive/        the archive's own files: the handler's `model_dir`
packages/       its requirements, if they are installed
"""

import os
from pathlib import Path

import msgspec

from serving.core.errors import ContentFault
from serving.core.spec import ModelFiles
from serving.dialects.torchserve.model_config import ModelSettings

SETTINGS, ARCHIVE, PACKAGES = "settings.json", "archive", "packages"
MANIFEST = "MAR-INF/MANIFEST.json"

# What an archive's code and config give away about its handler.
TRAITS = {
    "torch": r"(?:import|from) +torch\b|\bts\.(?:torch_handler|handler_utils|protocol)\b|text_classifier",
    "vision": r"\b(?:vision_handler|image_classifier|image_segmenter|object_detector)\b",
    "streams": "send_intermediate_predict_response",
    "openvino": "openvino",
}
# TorchServe's handler classes are not among these: their import opens the GPU, which no fork survives.
_IMPORTS = {"vision": ("torch", "torchvision", "captum.attr"), "torch": ("torch",)}


def find_model(folder: Path) -> Path:
    return folder.resolve()


def describe(folder: Path) -> ModelFiles:
    try:
        stored = (folder / SETTINGS).read_bytes()
        settings = msgspec.json.decode(stored, type=ModelSettings)
    except (OSError, msgspec.DecodeError) as error:
        raise ContentFault(f"its unpacked copy cannot be read: {error}") from None
    members = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
    return ModelFiles(
        "code",
        ARCHIVE,
        members=tuple(sorted(str(member.relative_to(folder)) for member in members)),
        dialect="torchserve",
        label=settings.version,
        settings=stored,
        hosted=True,
        load_timeout=settings.config.startup_timeout,
        imports=next((modules for trait, modules in _IMPORTS.items() if trait in settings.traits), ()),
    )


def settings_of(files: ModelFiles) -> ModelSettings:
    return msgspec.json.decode(files.settings, type=ModelSettings)


class Unusable:
    """The layout of a track whose archive could not be unpacked. Its earlier versions can still be read."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def find_model(self, folder: Path) -> Path:
        raise ContentFault(self._reason)

    def describe(self, folder: Path) -> ModelFiles:
        return describe(folder)
