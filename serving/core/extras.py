"""Imports what only an extra brings."""

import importlib
from types import ModuleType

from monitor.extras import advice, install_command

__all__ = ["advice", "install_command", "require"]


def require(module: str, extra: str) -> ModuleType:
    """Raises `ImportError`, whose message has the command that installs the extra."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:  # the second, for a shared library that is missing
        raise ImportError(f"{module} cannot be imported ({error}); {advice(extra)}", name=module) from error
