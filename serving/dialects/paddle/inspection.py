"""The models in a folder of this dialect."""

from pathlib import Path

from serving.core.errors import ContentFault
from serving.core.inspection import Found
from serving.dialects.paddle.layout import describe, find_model
from serving.dialects.paddle.settings import DEFAULT_PORT


def find_models(path: Path, scratch: Path) -> list[Found]:
    served = path.parent if path.is_file() else path
    folder = find_model(served)
    files = describe(folder)
    if path.is_file() and (folder != served or path.name not in files.members):
        raise ContentFault(f"it is no part of the model that its folder would serve, {files.graph}")
    serve = ("hotserve", "serve", "--model", str(served))
    return [
        Found(name=served.name, kind=files.format, serve=serve, port=DEFAULT_PORT, folder=folder, files=files)
    ]
