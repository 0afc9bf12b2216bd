"""A Paddle Serving folder holds no code and no warm-up requests, and its config adds only aliases."""

from pathlib import Path

from serving.core.declaration import Declaration
from serving.core.request import Request
from serving.core.signature import configure
from serving.core.spec import ModelFiles, ModelSpec


def declare(files: ModelFiles, spec: ModelSpec) -> Declaration:
    return Declaration("paddle", configure(spec, files))


def warmups(folder: Path, files: ModelFiles, declaration: Declaration) -> list[Request]:
    return []
