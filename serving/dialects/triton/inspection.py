"""The models in a repository, or one of them."""

from pathlib import Path

from msgspec.structs import replace

from serving.core.errors import ContentFault, LoadError
from serving.core.inspection import Found
from serving.dialects.triton.config import CONFIG_NAME, Options, config_of
from serving.dialects.triton.declaring import spec_of
from serving.dialects.triton.folders import model_names, version_labels
from serving.dialects.triton.layout import VersionLayout
from serving.dialects.triton.rehearsal import command_lines
from serving.dialects.triton.settings import DEFAULT_PORT
from serving.dialects.triton.survey import survey
from serving.dialects.triton.validation import check_completed
from serving.machine import visible_gpus

_OPTIONS = Options(cpu_only=True)
_WHOLE_SEQUENCE = {"sequence_id": 1, "sequence_start": True, "sequence_end": True}


def find_models(path: Path, scratch: Path) -> list[Found]:
    if not (path.is_dir() and command_lines(path, scratch)):
        return []
    is_one = (path / CONFIG_NAME).is_file() or version_labels(path)
    serve = ["hotserve", "triton", f"--model-repository={path.parent if is_one else path}"]
    serve += ["--model-control-mode=explicit", f"--load-model={path.name}"] if is_one else []
    serve += [] if visible_gpus() else ["--device=cpu"]
    found = []
    for folder in [path] if is_one else [path / name for name in model_names(path)]:
        named = Found(name=folder.name, serve=tuple(serve), port=DEFAULT_PORT, folder=folder)
        try:
            found.append(_complete(named))
        except LoadError as error:
            found.append(replace(named, problem=str(error)))
    return found


def _complete(found: Found) -> Found:
    seen = survey([found.folder], _OPTIONS)
    if seen.problem:
        raise ContentFault(seen.problem)
    label = seen.picks[0].label
    layout = VersionLayout(found.name, _OPTIONS, label)
    files = seen.ensemble.files if seen.ensemble else layout.describe(found.folder)
    config = config_of(files)
    found = replace(
        found,
        kind=f"{config.backend or config.platform}, version {label}",
        streams=config.model_transaction_policy.decoupled,
        parameters=dict(_WHOLE_SEQUENCE) if config.HasField("sequence_batching") else None,
    )
    if files.format != "code":
        return replace(found, files=files)
    if not (config.input or config.output):
        return replace(found, notes=("Only its Python code knows its tensors, and that was not run.",))
    check_completed(config)
    return replace(found, spec=spec_of(config))
