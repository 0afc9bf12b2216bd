"""Imports a model's code, and takes it through its hooks up to `initialize`."""

import contextlib
import importlib
import json
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from serving.core.declaration import Declaration
from serving.core.errors import ContentFault, EnvironmentFault, LoadError
from serving.core.runtime import Host
from serving.core.spec import ModelFiles
from serving.dialects.triton.config import config_of, options_of
from serving.dialects.triton.config_json import config_to_dict
from serving.dialects.triton.declaring import declare_config
from serving.dialects.triton.details import read_details
from serving.dialects.triton.instances import instances_of
from serving.dialects.triton.python_backend import utils
from serving.dialects.triton.python_backend.auto_complete import auto_complete
from serving.dialects.triton.python_backend.context import context
from serving.dialects.triton.python_backend.errors import describe
from serving.dialects.triton.python_backend.readiness import Readiness

# These lie beside `serving`, where a model that was written for Triton does not expect them.
_OUR_OTHER_PACKAGES = ("monitor", "benchmarks", "tests")


class _OwnModules:
    """Finds a model's module that one of ours would hide."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return PathFinder.find_spec(name, self._folders) if name in _OUR_OTHER_PACKAGES else None


def load(folder: Path, files: ModelFiles, host: Host) -> tuple[Any, Declaration]:
    """The initialized `TritonPythonModel`, and what it declares."""
    script, options, config = folder / files.graph, options_of(files), config_of(files)
    context.host, context.version_folder = host, folder / files.label
    context.log_verbose = bool(options.log_verbose)
    with contextlib.suppress(OSError):  # it may have been deleted since
        os.chdir(options.server_cwd)
    model_class = _import_class(folder, script)
    if options.auto_complete and hasattr(model_class, "auto_complete_config"):
        with _stage("auto_complete_config"):
            config = auto_complete(model_class, config)
    declaration = declare_config(files, config)
    with _stage("initialize"):
        model = model_class()
        if hasattr(model, "initialize"):
            model.initialize(_arguments(folder, files, host, read_details(declaration.details).config))
    if hasattr(model, "is_ready"):
        Readiness(model.is_ready, files.label).watch()
    return model, declaration


def _import_class(folder: Path, script: Path) -> Any:
    sys.modules["triton_python_backend_utils"] = sys.modules["c_python_backend_utils"] = utils
    sys.path += (own := [str(script.parent), str(folder)])
    sys.meta_path.insert(0, _OwnModules(own))
    sys.argv[1:] = []  # for models that parse arguments
    with _stage(f"importing {script}"):
        # As a member of its version's folder, so that relative imports work.
        module = importlib.import_module(".".join(script.relative_to(folder).with_suffix("").parts))
    model_class = getattr(module, "TritonPythonModel", None)
    if model_class is None:
        raise ContentFault(f"{script} defines no class TritonPythonModel")
    if not hasattr(model_class, "execute"):
        raise ContentFault(f"TritonPythonModel in {script} has no method execute")
    return model_class


@contextlib.contextmanager
def _stage(name: str) -> Iterator[None]:
    """Code may fail for want of a package, a file or a service, and so is tried again. Bad syntax is not."""
    try:
        yield
    except (Exception, SystemExit) as error:
        source = error.filename if isinstance(error, SyntaxError) else None
        is_own_syntax = source is not None and Path(source).is_relative_to(context.version_folder.parent)
        fault: type[LoadError] = ContentFault if is_own_syntax else EnvironmentFault
        raise fault(f"{name} failed: {describe(error)}") from None


def _arguments(folder: Path, files: ModelFiles, host: Host, config: Any) -> dict[str, str]:
    instance = instances_of(files)[host.slot]
    return {
        "model_config": json.dumps(config_to_dict(config), ensure_ascii=False, separators=(",", ":")),
        "model_name": host.model,
        "model_version": files.label,
        "model_repository": str(folder),
        "model_instance_kind": instance.kind,
        "model_instance_name": instance.name,
        "model_instance_device_id": str(instance.gpu or 0),
    }
