"""`predict`: sends files to a running server, and prints or saves the outputs."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, UnidentifiedImageError

from serving.client import Client, ServingError, files
from serving.client.images import load_image
from serving.client.settings import TRANSPORTS, Settings
from serving.core.tensor import Array

_DEFAULT_INPUT = "x"
_TOKEN_VARIABLE = "HOTSERVE_TOKEN"


def main(argv: Sequence[str], program: str) -> int:
    parser = _parser(program)
    flags = parser.parse_intermixed_args(argv)
    if flags.output and flags.output.suffix not in (".json", ".npy", ".npz"):
        parser.error("--output must end in .json, .npy or .npz")
    if flags.crop and not flags.size:
        parser.error("--crop needs --size")
    try:
        _predict(flags)
    except (ServingError, ValueError, OSError) as error:
        print(f"{program}: {error}", file=sys.stderr)
        return 1
    return 0


def _predict(flags: argparse.Namespace) -> None:
    feed: dict[str, Array] = {}
    lod: dict[str, Any] = {}
    for argument in flags.inputs:
        # A file's own name may hold an equals sign.
        name, file = (
            argument.split("=", 1) if "=" in argument and not Path(argument).exists() else ("", argument)
        )
        try:
            for found, value in _read(name, Path(file), flags):
                target, key = (lod, found[:-4]) if found.endswith(".lod") else (feed, found)
                if key in target:
                    raise ValueError(f"{found!r} is given twice; write NAME=FILE for each input")
                target[key] = value
        except (ValueError, OSError, RecursionError, Image.DecompressionBombError) as error:
            raise ValueError(f"{file}: {getattr(error, 'strerror', None) or error}") from error
    if strays := dict(flags.type).keys() - feed.keys():
        raise ValueError(f"--type names {sorted(strays)}, but the inputs are {list(feed)}")
    host = f"[{flags.host}]" if ":" in flags.host and "://" not in flags.host else flags.host
    with Client(
        f"{'https://' if flags.tls else ''}{host}:{flags.port}",
        transport=flags.transport,
        timeout=flags.timeout,
        compress=flags.compress,
        token=os.environ.get(_TOKEN_VARIABLE),
        ca_file=flags.ca_file,
        cert_file=flags.cert_file,
        key_file=flags.key_file,
    ) as client:
        result = client.predict(feed, flags.fetch, lod=lod | dict(flags.lod))
    if flags.output:
        files.save_result(result, flags.output)
    else:
        print(files.result_to_json(result))


def _read(name: str, path: Path, flags: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    types = dict(flags.type)
    own = name or _DEFAULT_INPUT
    if path.suffix.lower() == ".npy":
        yield own, files.read_npy(path, types.get(own))
    elif path.suffix.lower() == ".json":
        content = files.read_json(path)
        for key, values in (content if isinstance(content, dict) and not name else {own: content}).items():
            is_lod = key.endswith(".lod")
            yield key, values if is_lod else files.json_to_array(key, values, types.get(key))
    else:
        if types.get(own, "float32") != "float32":
            raise ValueError("an image is always sent as float32")
        try:
            yield (
                own,
                load_image(path, flags.size, crop=flags.crop, mean=flags.mean, std=flags.std, bgr=flags.bgr),
            )
        except UnidentifiedImageError:
            raise ValueError("it is not an image, and its name does not end in .npy or .json") from None


def _parser(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        program,
        description="Sends files to a running server, and prints the outputs as JSON.",
        epilog=f"A bearer token is taken from ${_TOKEN_VARIABLE}.",
    )
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="[NAME=]FILE",
        help=f"a .npy, .json or image file for the input NAME (default: {_DEFAULT_INPUT}), "
        "or a .json file that maps names to values",
    )
    add("--fetch", action="append", default=[], metavar="NAME", help="an output; repeatable (default: all)")
    add(
        "--type",
        type=_type,
        action="append",
        default=[],
        metavar="NAME=TYPE",
        help="for JSON: float32 if unset",
    )
    add("--lod", type=_lod, action="append", default=[], metavar="NAME=0,1,3", help="an input's offsets")
    add("--output", type=Path, metavar="FILE", help="save to a .json, .npy or .npz file instead of printing")
    add = parser.add_argument_group(
        "images, sent as float32 [1,3,H,W]: (pixel / 255 - mean) / std"
    ).add_argument
    add("--size", type=_size, metavar="WxH", help="resize; one number for a square")
    add("--crop", action="store_true", help="cut the centre to --size instead of stretching")
    add("--mean", type=_numbers, default=[0], metavar="A[,B,C]", help="default: 0")
    add("--std", type=_numbers, default=[1], metavar="A[,B,C]", help="default: 1")
    add("--bgr", action="store_true", help="send BGR instead of RGB")
    add = parser.add_argument_group("the server").add_argument
    add("--host", default="127.0.0.1", help="may start with http:// or https:// (default: %(default)s)")
    add("--port", type=int, default=9393, help="default: %(default)s")
    add("--transport", choices=TRANSPORTS, default=Settings.transport, help="default: %(default)s")
    add("--timeout", type=float, default=Settings.timeout, help="seconds (default: %(default)s)")
    add("--compress", action="store_true", help="use gzip")
    add("--tls", action="store_true", help="use TLS, trusting the system's authorities")
    add("--ca_file", metavar="PEM", help="use TLS, trusting these authorities")
    add("--cert_file", metavar="PEM", help="use TLS, and show the server this certificate")
    add("--key_file", metavar="PEM", help="its key, unless --cert_file holds that too")
    return parser


def _type(text: str) -> tuple[str, str]:
    name, _, type_name = text.rpartition("=")
    if type_name not in files.TYPES:
        raise argparse.ArgumentTypeError(f"the types are {', '.join(files.TYPES)}")
    return name or _DEFAULT_INPUT, type_name


def _lod(text: str) -> tuple[str, list[int]]:
    name, _, offsets = text.rpartition("=")
    return name or _DEFAULT_INPUT, [int(offset) for offset in offsets.split(",")]


def _size(text: str) -> tuple[int, int]:
    width, _, height = text.lower().partition("x")
    size = int(width), int(height or width)
    if min(size) < 1:
        raise argparse.ArgumentTypeError("width and height must be 1 or more")
    return size


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]
