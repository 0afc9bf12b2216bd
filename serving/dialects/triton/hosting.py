"""What a worker hosts for this dialect: Python models, and any model that keeps sequences."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from serving.core.declaration import Declaration
from serving.core.runtime import Host, HostedCode, Job
from serving.core.spec import ModelFiles, ModelSpec
from serving.core.tensor import NamedTensor, Tensors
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
        declaration = _declare_tensor_model(files, spec)
        wrap = partial(TensorModel, run, files.format != "torchscript", declaration)
    own = signature(declaration)

    def select(job: Job, outputs: Tensors) -> Sequence[NamedTensor]:
        return own.select(outputs, job.request.outputs)

    if declaration.schedule.sequences is None:
        return wrap(select)
    return SequenceModel(folder, declaration, select, wrap)


def _declare_tensor_model(files: ModelFiles, spec: ModelSpec) -> Declaration:
    from serving.dialects.triton.runtime import declare

    return declare(files, spec)
