"""What an archive's manifest tells. Its handler alone knows what it takes."""

import tempfile
from pathlib import Path

from monitor.errors import UpdateError
from serving.core.inspection import Found
from serving.dialects.torchserve.layout import MANIFEST
from serving.dialects.torchserve.model_config import Manifest
from serving.dialects.torchserve.settings import DEFAULT_PORT
from serving.dialects.torchserve.unpacking import extract, read_member

# TorchServe's own handlers: a file that each takes, and what it gives.
_BUILT_IN = {
    "image_classifier": ("image.jpg", "the likeliest classes"),
    "image_segmenter": ("image.jpg", "a class for each pixel"),
    "object_detector": ("image.jpg", "boxes, with their classes and scores"),
    "text_classifier": ("text.txt", "a score for each class"),
}


def find_models(path: Path, scratch: Path) -> list[Found]:
    is_one = path.suffix == ".mar" or (path / MANIFEST).is_file()
    return [_describe(archive, scratch) for archive in ([path] if is_one else sorted(path.glob("[!.]*.mar")))]


def _describe(archive: Path, scratch: Path) -> Found:
    try:
        with tempfile.TemporaryDirectory(dir=scratch) as unpacked:
            files = archive
            if not archive.is_dir():
                extract(archive, files := Path(unpacked, "files"))
            model = read_member(files, MANIFEST, Manifest).model
    except (UpdateError, OSError) as error:
        return Found(name=archive.name, problem=str(error))
    upload, gives = _BUILT_IN.get(model.handler, ("input", ""))
    note = f"The handler {model.handler} takes a file such as {upload}, and gives {gives}."
    if not gives:
        note = f"Only its handler, {model.handler}, knows what it takes: put that in the file `{upload}`."
    serve = ("hotserve", "torchserve", "--start", "--ncs", "--disable-token-auth")
    return Found(
        name=model.model_name,
        kind=f"TorchServe archive, version {model.model_version}",
        serve=(*serve, f"--model-store={archive.parent}", f"--models={archive.name}"),
        port=DEFAULT_PORT,
        upload=upload,
        notes=(note,),
    )
