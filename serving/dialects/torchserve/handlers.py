"""Finds and initialises a handler, by TorchServe's rules."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from serving.core.errors import ContentFault

Handle = Callable[[Any, Any], Any]


def load_handler(model_dir: Path, handler: str, envelope: str, context: object) -> Handle:
    path, _, function_name = handler.partition(":")
    module = _import(model_dir, path.removesuffix(".py").rpartition("/")[2])
    handle: Handle | None = getattr(module, function_name or "handle", None)
    if handle is not None:
        handle(None, context)
    else:
        instance = _only_class(module, f"a function {function_name or 'handle'!r} or exactly one class")()
        handle = instance.handle
        instance.initialize(context)
    if envelope:
        envelopes = importlib.import_module(f"ts.torch_handler.request_envelope.{envelope}")
        handle = _only_class(envelopes, "exactly one class")(handle).handle
    assert handle is not None
    return handle


def _import(model_dir: Path, name: str) -> ModuleType:
    """A built-in handler is tried only if there is no such module, and so hides no error inside one."""
    file = model_dir / f"{name}.py"
    if file.is_file() and name in sys.modules:  # this process has a module of that name already
        spec = importlib.util.spec_from_file_location(f"handler_{name}", file)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    for candidate in (name, f"ts.torch_handler.{name}"):
        if importlib.util.find_spec(candidate):
            return importlib.import_module(candidate)
    raise ContentFault(f"the handler {name!r} is neither in the archive nor built in")


def _only_class(module: ModuleType, wanted: str) -> Any:
    own = {
        each
        for each in vars(module).values()
        if isinstance(each, type) and each.__module__ == module.__name__
    }
    if len(own) != 1:
        names = sorted(each.__name__ for each in own)
        raise ContentFault(f"the module {module.__name__} must define {wanted}; its classes are {names}")
    return own.pop()
