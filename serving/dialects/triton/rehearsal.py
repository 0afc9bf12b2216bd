"""How a release that is a repository, or one model of a repository, would be served."""

from pathlib import Path

from serving.dialects.triton.config import CONFIG_NAME, Options, read_config
from serving.dialects.triton.folders import model_names, version_labels
from serving.machine import visible_gpus


def command_lines(release: Path, scratch: Path) -> list[list[str]]:
    if (release / CONFIG_NAME).is_file() or (version_labels(release) and not _holds_files(release)):
        repository = scratch / "repository"
        repository.mkdir()
        (repository / (Path(read_config(release, Options()).name).name or "model")).symlink_to(release)
    elif any(version_labels(release / name) for name in model_names(release)) and not _holds_files(release):
        repository = release
    else:
        return []
    return [[f"--model-repository={repository}", *([] if visible_gpus() else ["--device=cpu"])]]


def _holds_files(folder: Path) -> bool:
    """Such as the graph of a model in another dialect, beside which a numbered folder means nothing."""
    return any(path.is_file() and path.suffix.lower() not in (".md", ".txt") for path in folder.glob("[!.]*"))
