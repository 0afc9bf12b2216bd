"""Reads a model's config.pbtxt, and carries it from the supervisor to the workers."""

import codecs
from pathlib import Path
from typing import Any

import msgspec
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from serving.core.errors import ContentFault
from serving.core.spec import ModelFiles

CONFIG_NAME = "config.pbtxt"
_MAX_CONFIG_BYTES = 16 << 20

ModelConfig = Any  # `model_config_pb2.ModelConfig`, which has no type information

# By the config's `data_type`.
DTYPES: dict[int, str] = {
    number: {"string": "object", "bf16": "bfloat16"}.get(short, short.replace("fp", "float"))
    for name, number in model_config_pb2.DataType.items()
    if (short := name.removeprefix("TYPE_").lower()) != "invalid"
}
DATA_TYPES = {dtype: number for number, dtype in DTYPES.items()}


class Options(msgspec.Struct, frozen=True):
    """What the command line says about every model."""

    auto_complete: bool = True
    server_cwd: str = "."
    log_verbose: int = 0
    default_max_batch_size: int = 4
    config_name: str = ""  # configs/NAME.pbtxt, where a model has one, replaces its config.pbtxt
    gpus: tuple[int, ...] = ()
    cpu_only: bool = False
    has_cache: bool = False


class _Packed(msgspec.Struct):
    config: bytes
    options: Options
    name: str
    labels: dict[str, list[bytes]]


def pack_settings(config: ModelConfig, options: Options, name: str, labels: dict[str, list[bytes]]) -> bytes:
    return msgspec.msgpack.encode(
        _Packed(config.SerializeToString(deterministic=True), options, name, labels)
    )


def _unpack(files: ModelFiles) -> _Packed:
    return msgspec.msgpack.decode(files.settings, type=_Packed)


def config_of(files: ModelFiles) -> ModelConfig:
    """A fresh message: the config as written, with its name, backend and file name filled in."""
    return model_config_pb2.ModelConfig.FromString(_unpack(files).config)


def options_of(files: ModelFiles) -> Options:
    return _unpack(files).options


def name_of(files: ModelFiles) -> str:
    return _unpack(files).name


def labels_of(files: ModelFiles) -> dict[str, list[bytes]]:
    """By the name of their file."""
    return _unpack(files).labels


def type_name(data_type: int) -> str:
    return str(model_config_pb2.DataType.Name(data_type))


def read_config(folder: Path, options: Options) -> ModelConfig:
    """Raises `ContentFault` or `OSError`."""
    config = model_config_pb2.ModelConfig()
    names = [f"configs/{options.config_name}.pbtxt"] * bool(options.config_name) + [CONFIG_NAME]
    name = next((name for name in names if (folder / name).is_file()), None)
    if name is None:
        if not options.auto_complete:
            raise ContentFault(f"it has no {CONFIG_NAME}, and auto-complete is off")
        return config
    with (folder / name).open("rb") as file:
        content = file.read(_MAX_CONFIG_BYTES + 1)
    if len(content) > _MAX_CONFIG_BYTES:
        raise ContentFault(f"{name} is larger than {_MAX_CONFIG_BYTES >> 20} MiB")
    try:
        return text_format.Parse(normalize_text(content).decode(errors="replace"), config)
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise ContentFault(f"{name} cannot be parsed: {str(error)[:500]}") from None


def normalize_text(content: bytes) -> bytes:
    """Without byte order marks, UTF-16 or carriage returns. Any other encoding stays as it is."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    return b"\n".join(content.removeprefix(codecs.BOM_UTF8).splitlines())
