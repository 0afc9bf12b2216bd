"""Each worker runs the user's script again, up to the call that started the server, and takes its ops."""

import os
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any, NoReturn

import serving
from serving.dialects.paddle.pipeline.ops import ResponseOp
from serving.dialects.paddle.pipeline.plan import Remote, Script

RemoteFactory = Callable[[Remote], Any]

# As the script imports us: it may change them before it starts the server.
_STARTED_IN, _ARGV = str(Path.cwd()), list(sys.argv)
_is_rerun = False


class _Arrived(BaseException):
    """Not an `Exception`, so that the script's own handlers let it through."""


def capture() -> Script:
    """Raises `ValueError`."""
    main = sys.modules["__main__"]
    path = Path(_STARTED_IN, getattr(main, "__file__", ""))
    if path.suffix == ".pyc" or not path.is_file():
        raise ValueError("a pipeline must be started from a script file, since each of its workers runs that")
    sources = {str(path): path.read_bytes()}
    libraries = (sys.prefix, sys.base_prefix, *serving.__path__)
    for module in list(sys.modules.values()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        is_near = file.suffix == ".py" and file.is_relative_to(path.parent) and file.is_file()
        if is_near and "site-packages" not in file.parts and not any(map(file.is_relative_to, libraries)):
            sources[str(file)] = file.read_bytes()
    import_path = [str(Path(_STARTED_IN, entry)) for entry in sys.path]
    return Script(str(path), main.__package__, sources, _ARGV, import_path, _STARTED_IN, str(Path.cwd()))


def is_rerun() -> bool:
    return _is_rerun


def hand_over(response_op: ResponseOp, connect: RemoteFactory) -> NoReturn:
    raise _Arrived(response_op, connect)


def rerun(script: Script) -> tuple[ResponseOp, RemoteFactory]:
    """Raises whatever the script raises."""
    global _is_rerun
    _is_rerun = True
    os.chdir(script.started_in)
    sys.argv, sys.path = list(script.argv), list(script.import_path)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _CapturedSources(script.sources))
    # Under its own name, so that objects of its classes can pass from worker to worker.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__, main.__package__ = script.path, script.package
    try:
        exec(compile(script.sources[script.path], script.path, "exec"), vars(main))
    except _Arrived as arrived:
        os.chdir(script.serves_in)
        return arrived.args[0], arrived.args[1]
    raise RuntimeError("when a worker ran the script again, it did not start the service")


class _CapturedSources:
    """Modules keep their own paths, by which they find their data."""

    def __init__(self, sources: Mapping[str, bytes]) -> None:
        self._sources = sources

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec is not None and spec.origin and spec.origin in self._sources:
            spec.loader = _CapturedLoader(name, spec.origin, self._sources[spec.origin])
        return spec


class _CapturedLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str) -> types.CodeType:
        return compile(self._source, self.path, "exec")
