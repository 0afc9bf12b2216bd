"""How a release of model folders would be served."""

from contextlib import suppress
from pathlib import Path

from serving.core.errors import LoadError
from serving.dialects.paddle.layout import find_model


def command_lines(release: Path, scratch: Path) -> list[list[str]]:
    """Models that are chained share a release, each in a folder of its own."""
    models = [release] if _is_model(release) else sorted(filter(_is_model, release.iterdir()))
    return [[f"--model={model}", "--thread=1"] for model in models]


def _is_model(path: Path) -> bool:
    with suppress(LoadError):
        return find_model(path) == path
    return False
