"""A model's own packages: the environment that its parameter EXECUTION_ENV_PATH names."""

import importlib.util
import sys
import tarfile
from pathlib import Path

from serving.core.errors import ContentFault, EnvironmentFault
from serving.core.spec import ModelFiles
from serving.dialects.triton.config import config_of, options_of

_PARAMETER = "EXECUTION_ENV_PATH"
_MODEL_FOLDER = "$$TRITON_MODEL_DIRECTORY"
# The worker cannot read a config or speak to the server with just any version of these.
_SERVER_PACKAGES = ("google.protobuf", "google._upb", "grpc", "tritonclient", "msgspec")


def site_packages(folder: Path, files: ModelFiles) -> list[Path]:
    parameters = config_of(files).parameters
    if _PARAMETER not in parameters:
        return []
    written = parameters[_PARAMETER].string_value
    root = Path(options_of(files).server_cwd, written.replace(_MODEL_FOLDER, str(folder)))
    # One that lies elsewhere can be mended without a change to the model.
    fault = ContentFault if root.resolve().is_relative_to(folder.resolve()) else EnvironmentFault
    what = f"{_PARAMETER} {written!r}"
    if not root.exists():
        raise fault(f"{what} does not exist")
    if root.is_file():
        unpacked = folder.with_name(f"{folder.name}.environment")
        try:
            with tarfile.open(root) as archive:
                archive.extractall(unpacked, filter="tar")
        except (tarfile.TarError, EOFError) as error:
            raise fault(f"{what} is neither a folder nor a whole tar archive: {error}") from None
        root = unpacked
    own = f"python{sys.version_info.major}.{sys.version_info.minor}"
    if (packages := root / "lib" / own / "site-packages").is_dir():
        return [_server_packages(folder.with_name(f"{folder.name}.packages")), packages]
    # conda links python3.1 to python3.1x.
    found = sorted({each.parent.resolve().name for each in root.glob("lib/python3*/site-packages")})
    if not found:
        raise fault(f"{what} is not a Python environment: it has no lib/{own}/site-packages")
    raise fault(
        f"{what} is made for {', '.join(found)}, but the server runs on {own}; "
        f"build it for {own}, or install the server on {found[0]}"
    )


def _server_packages(links: Path) -> Path:
    for name in _SERVER_PACKAGES:
        if (spec := importlib.util.find_spec(name)) and spec.submodule_search_locations:
            link = links.joinpath(*name.split("."))
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(next(iter(spec.submodule_search_locations)))
    return links
