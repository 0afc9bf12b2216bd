"""Which backend a config means, and which file of a version it runs."""

from collections.abc import Collection
from pathlib import PurePosixPath

from serving.core.errors import ContentFault
from serving.core.spec import Format, ModelFiles
from serving.dialects.triton.config import ModelConfig

# Each backend's usual file names. A model that names no backend gets the first whose file it has.
_FILES: dict[str, tuple[str, ...]] = {
    "tensorflow": ("model.savedmodel", "model.graphdef"),
    "tensorrt": ("model.plan",),
    "onnxruntime": ("model.onnx",),
    "openvino": ("model.xml", "model.onnx", "model.pdmodel", "model.saved_model"),
    "pytorch": ("model.pt", "model.pt2"),
    "paddle": ("model.pdmodel", "model.json"),
    "python": ("model.py",),
}
_BACKEND_OF_PLATFORM = {
    "tensorflow_savedmodel": "tensorflow",
    "tensorflow_graphdef": "tensorflow",
    "tensorrt_plan": "tensorrt",
    "onnxruntime_onnx": "onnxruntime",
    "pytorch_libtorch": "pytorch",
}
_PLATFORMS: dict[tuple[str, Format], str] = {
    ("tensorflow", "tf_savedmodel"): "tensorflow_savedmodel",
    ("tensorflow", "tf_graphdef"): "tensorflow_graphdef",
    ("onnxruntime", "onnx"): "onnxruntime_onnx",
    ("pytorch", "torchscript"): "pytorch_libtorch",
    ("pytorch", "torch_export"): "pytorch_libtorch",
}
# By the file's suffix. The empty one stands for any other.
_FORMATS: dict[str, dict[str, Format]] = {
    "onnxruntime": {"": "onnx"},
    "openvino": {"": "openvino_ir", ".onnx": "onnx", ".pdmodel": "paddle", ".pb": "tf_graphdef"},
    "paddle": {"": "paddle", ".json": "paddle_pir"},
    "python": {"": "code"},
    "pytorch": {"": "torchscript", ".pt2": "torch_export"},
    "tensorflow": {"": "tf_graphdef"},
}
_SAVED_MODEL = "saved_model.pb"


def find_graph(config: ModelConfig, label: str, members: Collection[str]) -> ModelFiles:
    """Fills in the config's backend, platform and file name."""
    config.backend = backend = _backend_of(config, label, members)
    if backend not in _FORMATS:
        raise ContentFault(
            f"the backend {backend!r} is not supported; the backends are {', '.join(_FORMATS)}"
        )
    names = [config.default_model_filename] if config.default_model_filename else list(_FILES[backend])
    if config.platform == "tensorflow_graphdef":
        names.reverse()
    name = next((name for name in names if _holds(members, f"{label}/{name}")), None)
    if name is None:
        raise ContentFault(f"version {label} has no {' or '.join(names)}, for the backend {backend!r}")
    path = PurePosixPath(label, name)
    model_format = _FORMATS[backend].get(path.suffix, _FORMATS[backend][""])
    if str(path) not in members:
        if backend in ("tensorflow", "openvino") and str(path / _SAVED_MODEL) in members:
            model_format = "tf_savedmodel"
        elif model_format == "onnx" and str(path / "model.onnx") in members:
            path /= "model.onnx"  # a model of several files
        else:
            raise ContentFault(f"{path} is a folder, in which the backend {backend!r} finds no model")
    params = str(path.with_suffix(".pdiparams")) if model_format in ("paddle", "paddle_pir") else None
    config.default_model_filename = name
    config.platform = config.platform or _PLATFORMS.get((backend, model_format), "")
    return ModelFiles(model_format, str(path), params if params in members else None)


def _backend_of(config: ModelConfig, label: str, members: Collection[str]) -> str:
    implied = _BACKEND_OF_PLATFORM.get(config.platform)
    if config.backend and implied not in (None, config.backend):
        raise ContentFault(f"the platform {config.platform!r} contradicts the backend {config.backend!r}")
    if backend := config.backend or implied or config.platform:
        return str(backend)
    suffix = PurePosixPath(config.default_model_filename).suffix
    for backend, names in _FILES.items():
        for name in names:
            if name.endswith(suffix) if suffix else _holds(members, f"{label}/{name}"):
                return backend
    usual = ", ".join(names[0] for backend, names in _FILES.items() if backend in _FORMATS)
    raise ContentFault(f"its config names no backend, and version {label} has none of {usual}")


def _holds(members: Collection[str], path: str) -> bool:
    path = str(PurePosixPath(path))
    return path in members or any(member.startswith(f"{path}/") for member in members)
