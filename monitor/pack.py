"""Turns what a publisher has into the one file that goes to the remote."""

import logging
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from monitor.errors import SetupError
from monitor.formats import MODEL_SUFFIXES
from monitor.formats.compression import COMPRESSIONS
from monitor.formats.member import is_litter
from monitor.stream import CHUNK_BYTES

log = logging.getLogger(__name__)

# Repositories, secrets, caches and what a monitor leaves.
_NEVER = (
    *(".git", ".hg", ".svn", ".env", ".env.*", ".netrc", ".ssh", ".aws"),
    *(".cache", ".ipynb_checkpoints", "__pycache__", ".hotserve", "fluid_time_file"),
)
# Further down, a model may need these: vendored packages have `.libs`, and Zarr weights `.zarray`.
_NOT_AT_THE_TOP = (".*", "_tmp", "_serving_monitor_tmp")


def pack(source: Path, archive: Path, name: str, folder_name: str, key: Path | None) -> None:
    """Write `source` to `archive`, in the form that `name` promises. An archive is taken as it is."""
    is_model_file = source.is_file() and source.name.lower().endswith(MODEL_SUFFIXES)
    if name.lower().endswith(MODEL_SUFFIXES):
        if not is_model_file:
            raise SetupError(f"{name} names a single model file, which {source} is not (--remote_model_name)")
        shutil.copyfile(source, archive)
    elif source.is_file() and not is_model_file:
        shutil.copyfile(source, archive)
    elif name.lower().endswith(".zip"):
        raise SetupError(f"{name}: a folder is published as a tar; name one, or publish a zip that you made")
    else:
        alone = [(source, PurePosixPath(source.name))]
        paths = alone if is_model_file else list(_below(source, PurePosixPath(), (source.resolve(),)))
        if key and any(path.samefile(key) for path, _ in paths):
            raise SetupError(f"the private key lies inside {source}, and would be published with it")
        _write_tar(paths, archive, name, PurePosixPath(folder_name))


def _below(
    folder: Path, name: PurePosixPath, above: tuple[Path, ...]
) -> Iterator[tuple[Path, PurePosixPath]]:
    """Each path to publish, and its name in the release. Links are followed, as a server follows them."""
    left_out = _NEVER if name.parts else _NEVER + _NOT_AT_THE_TOP
    for path in sorted(folder.iterdir()):
        if any(map(path.match, left_out)) or is_litter(name / path.name):
            log.info("leaving out %s", path)
            continue
        if path.is_dir() and any(visited.is_relative_to(path.resolve()) for visited in above):
            raise SetupError(f"{path} is a link to a folder above itself")
        if not path.is_dir() and not path.is_file():
            raise SetupError(f"{path} is a link that leads nowhere, a pipe or a device")
        yield path, name / path.name
        if path.is_dir():
            yield from _below(path, name / path.name, (*above, path.resolve()))


def _write_tar(paths: list[tuple[Path, PurePosixPath]], archive: Path, name: str, top: PurePosixPath) -> None:
    compression = next((each for each in COMPRESSIONS if name.lower().endswith(each.suffixes)), None)
    with (
        compression.open(archive, "wb") if compression else archive.open("wb") as file,
        tarfile.TarFile(fileobj=file, mode="w", dereference=True, copybufsize=CHUNK_BYTES) as tar,
    ):
        for path, inside in paths:
            tar.add(path, str(top / inside), recursive=False, filter=_anonymous)


def _anonymous(header: tarfile.TarInfo) -> tarfile.TarInfo:
    """The server may run as another user than the publisher and the monitor."""
    return header.replace(uid=0, gid=0, uname="", gname="", mode=header.mode | 0o444, deep=False)
