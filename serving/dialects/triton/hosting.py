"""What a worker hosts for this dialect: Python models, and any model that keeps sequences."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from serving.core.errors import InternalError, LoadError
from serving.core.runtime import Host, HostedCode, Job
from serving.core.spec import ModelFiles, ModelSpec, TensorSpec
from serving.core.tensor import NamedTensor, Tensors
from serving.dialects.triton.declaring import declare
from serving.dialects.triton.details import read_details
from serving.dialects.triton.python_backend.environment import site_packages
from serving.dialects.triton.python_backend.loading import load
from serving.dialects.triton.python_backend.model import PythonModel
from serving.dialects.triton.python_backend.sender import Select
from serving.dialects.triton.sequence_model import SequenceModel
from serving.dialects.triton.signature import signature
from serving.dialects.triton.tensor_model import TensorModel


def python_path(folder: Path, files: ModelFiles) -> Sequence[Path]:
    return site_packages(folder, files) if files.format == "code" else ()


def host(folder: Path, files: ModelFiles, host: Host) -> HostedCode:
    wrap: Callable[[Select], HostedCode]
    if files.format == "code":
        model, declaration = load(folder, files, host)
        wrap = partial(PythonModel, model, declaration)
    else:
        spec, run = host.open_engine()
        declaration = declare(files, spec)
        if not spec.outputs:
            run = _with_config_names(run, files, spec)
        wrap = partial(TensorModel, run, files.format != "torchscript", declaration)
    own = signature(declaration)

    def select(job: Job, outputs: Tensors) -> Sequence[NamedTensor]:
        return own.select(outputs, job.request.outputs)

    if declaration.schedule.sequences is None:
        return wrap(select)
    return SequenceModel(folder, declaration, select, wrap)


def _with_config_names(
    run: Callable[[Tensors], Tensors], files: ModelFiles, spec: ModelSpec
) -> Callable[[Tensors], Tensors]:
    """For a model that shows its outputs only by running."""

    @cache
    def pair(shown: tuple[str, ...]) -> dict[str, str]:
        try:
            declaration = declare(files, ModelSpec(spec.inputs, tuple(map(TensorSpec, shown))))
        except LoadError as error:
            raise InternalError(str(error)) from None
        names = read_details(declaration.details).names
        return names.outputs if names else {}

    def renamed(inputs: Tensors) -> Tensors:
        outputs = run(inputs)
        return {name: outputs[own] for name, own in pair(tuple(outputs)).items()}

    return renamed
