"""The Triton dialect's part of a worker."""

from collections.abc import Sequence
from pathlib import Path

from serving.core.runtime import Host, HostedCode
from serving.core.spec import ModelFiles
from serving.dialects.triton.declaring import declare as declare
from serving.dialects.triton.warmups import warmups as warmups


def python_path(folder: Path, files: ModelFiles) -> Sequence[Path]:
    from serving.dialects.triton import hosting

    return hosting.python_path(folder, files)


def host(folder: Path, files: ModelFiles, host: Host) -> HostedCode:
    from serving.dialects.triton import hosting

    return hosting.host(folder, files, host)
