"""Builds the folder that a load call describes with its `config` and `file:` parameters. Blocking."""

import base64
import binascii
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from google.protobuf import json_format, text_format
from tritonclient.grpc import model_config_pb2

from serving.core.errors import InvalidRequest, LoadError, Unavailable, quote
from serving.dialects.triton import folders
from serving.dialects.triton.config import CONFIG_NAME, ModelConfig, config_of, read_config
from serving.dialects.triton.ensembles import is_ensemble
from serving.dialects.triton.layout import VersionLayout
from serving.dialects.triton.questions import ControlParameters
from serving.dialects.triton.settings import Settings

_FILE = "file:"
_FLAG = "the server was started without --allow-client-code"
_RUN_FIELDS = ("backend", "platform", "default_model_filename", "runtime")


def has_files(parameters: ControlParameters) -> bool:
    return any(key.startswith(_FILE) for key in parameters)


def stage(folder: Path, source: Path | None, parameters: ControlParameters, settings: Settings) -> None:
    """Makes `folder`, from the uploads or else from links into `source`. Raises `ServingError`."""
    for key in parameters:
        if key != "config" and not key.startswith(_FILE):
            raise InvalidRequest(f"a load call has no parameter {quote(key)}")
    if has_files(parameters) and not settings.allow_client_code:
        raise Unavailable(f"files cannot be uploaded: {_FLAG}")
    config = _parse(parameters.get("config"))
    folder.mkdir(parents=True)
    if source is None:
        for key, content in parameters.items():
            if key != "config":
                _write(folder, key.removeprefix(_FILE), content)
    else:
        if not settings.allow_client_code:
            _confine(config, source, settings)
        hidden = (CONFIG_NAME, "configs" if settings.options.config_name else "")
        for entry in source.iterdir():
            if entry.name not in hidden:
                (folder / entry.name).symlink_to(entry)
    (folder / CONFIG_NAME).write_text(text_format.MessageToString(config), "utf-8")


def _parse(text: object) -> ModelConfig:
    if not isinstance(text, str):
        raise InvalidRequest("the parameter 'config' must be there, as a string of JSON")
    try:
        return json_format.Parse(text, model_config_pb2.ModelConfig())
    except json_format.ParseError as error:
        raise InvalidRequest(f"the parameter 'config' is no model config: {str(error)[:500]}") from None


def _write(folder: Path, name: str, content: object) -> None:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
        raise InvalidRequest(f"the file {quote(name)} is not inside the model's folder")
    try:
        data = base64.b64decode(content) if isinstance(content, str) else content
    except (binascii.Error, ValueError):
        data = None
    if not isinstance(data, bytes):
        raise InvalidRequest(f"the file {quote(name)} is neither bytes nor base64")
    (folder / path).parent.mkdir(parents=True, exist_ok=True)
    (folder / path).write_bytes(data)


def _confine(config: ModelConfig, source: Path, settings: Settings) -> None:
    """A client may tune a model. What runs, and which files it reads, only the repository may say."""
    own = _own_config(source, settings)
    for field in _RUN_FIELDS:
        if getattr(config, field) not in ("", getattr(own, field)):
            raise Unavailable(f"the config may not change {field}: {_FLAG}")
        setattr(config, field, getattr(own, field))
    for what, _ in sorted(set(_references(config)) - set(_references(own))):
        raise Unavailable(f"the config may not add or change {what}: {_FLAG}")
    # Leaving one out is a change too: it may be what keeps the code from something.
    config.parameters.MergeFrom(own.parameters)


def _own_config(source: Path, settings: Settings) -> ModelConfig:
    """As the highest version that can be described completes it."""
    with suppress(LoadError):
        if is_ensemble(config := read_config(source, settings.options)):
            return config
    failure = folders.NO_VERSION
    for label in folders.version_labels(source):
        try:
            return config_of(VersionLayout(source.name, settings.options, label).describe(source))
        except LoadError as error:
            failure = str(error)
    raise InvalidRequest(f"a config can replace only one that is sound, and {failure}")


def _references(config: ModelConfig) -> Iterator[tuple[str, str]]:
    """Whatever may name a file. A Python model makes of its parameters what it likes."""
    yield from ((f"the parameter {quote(key)}", own.string_value) for key, own in config.parameters.items())
    yield from (("label_filename", own.label_filename) for own in config.output if own.label_filename)
    for sample in config.model_warmup:
        files = (own.input_data_file for own in sample.inputs.values())
        yield from (("input_data_file", name) for name in files if name)
    for state in config.sequence_batching.state:
        yield from (("data_file", own.data_file) for own in state.initial_state if own.data_file)
