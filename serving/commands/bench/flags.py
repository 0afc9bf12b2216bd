"""The flags of `bench`."""

import argparse
from pathlib import Path

from serving.commands.bench.workload import USUAL_BATCHES
from serving.commands.help_text import add_examples
from serving.commands.running import USUAL_PORT
from serving.core.arguments import between
from serving.machine import usable_cores

TOKEN_VARIABLE = "HOTSERVE_TOKEN"


def parse_flags(argv: list[str], program: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        program,
        description="Sends load to a model on a running server over HTTP, at each batch size and "
        "concurrency, and prints throughput and latency. It exits with 1 if any request fails.",
        epilog=f"A bearer token is taken from ${TOKEN_VARIABLE}.",
    )
    parser.add_argument("model", metavar="MODEL", help="its name on the server")
    add = parser.add_argument_group("the sweep").add_argument
    usual = ",".join(map(str, USUAL_BATCHES))
    add("--batch", type=_counts, metavar="N,N", help=f"rows in a request (default: {usual}, where they fit)")
    add(
        "--concurrency", type=_counts, default="1,4,16,64", metavar="N,N", help="clients (default: 1,4,16,64)"
    )
    add("--seconds", type=between(float, 0.1, 600), default=2, help="measured for each pair (default: 2)")
    add("--warmup", type=between(float, 0, 600), default=0.5, metavar="SECONDS", help="before (default: 0.5)")
    add(
        "--processes",
        type=between(int, 1, 256),
        default=max(1, usable_cores() // 4),
        metavar="N",
        help="that share the clients (default: one for four cores)",
    )
    add = parser.add_argument_group(
        "what is sent (default: random tensors, as the model declares them)"
    ).add_argument
    add("--shape", type=_shape, action="append", default=[], metavar="NAME=3,48,320", help="for open axes")
    add(
        "--input", type=_file, action="append", default=[], metavar="NAME=FILE", help="real values, from .npy"
    )
    add("--request", type=Path, metavar="FILE", help="a KServe v2 request in JSON, whose rows are repeated")
    add("--text", action="store_true", help="send and fetch tensors as JSON, not as raw bytes")
    add("--payload", type=Path, metavar="FILE", help="post this file as it is, to /predictions/MODEL")
    add("--content_type", metavar="TYPE", help="of the payload (default: by its name)")
    add("--path", help="post here instead, as in /ocr/prediction")
    add = parser.add_argument_group("the server").add_argument
    add("--host", default="127.0.0.1", help="may start with http:// or https:// (default: %(default)s)")
    add("--port", type=between(int, 1, 65535), default=USUAL_PORT, help="HTTP's (default: %(default)s)")
    add("--timeout", type=float, default=30, metavar="SECONDS", help="for each request (default: 30)")
    add("--tls", action="store_true", help="use TLS, trusting the system's authorities")
    add("--ca_file", metavar="PEM", help="use TLS, trusting these authorities")
    add("--cert_file", metavar="PEM", help="use TLS, and show the server this certificate")
    add("--key_file", metavar="PEM", help="its key, unless --cert_file holds that too")
    add = parser.add_argument_group("the results").add_argument
    add("--json", action="store_true", help="print JSON")
    add("--plot", type=Path, metavar="FILE", help="draw a .png, .svg or .pdf (the bench extra)")
    add_examples(
        parser,
        "my_model",
        "rec --shape x=3,48,320 --batch 1,4 --concurrency 1,8 --plot rec.png",
        "resnet --port 8080 --payload kitten.jpg",
        usage="MODEL [options]",
    )
    flags = parser.parse_args(argv)
    if flags.payload and (flags.batch or flags.request or flags.shape or flags.input or flags.text):
        parser.error("--payload is sent as it is, without --batch, --request, --shape, --input or --text")
    if flags.request and (flags.shape or flags.input):
        parser.error("--request has every input, so --shape and --input do not apply")
    if flags.plot and not (flags.plot.suffix in (".png", ".svg", ".pdf") and flags.plot.parent.is_dir()):
        parser.error("--plot must end in .png, .svg or .pdf, and lie in a folder that exists")
    return flags


def _counts(text: str) -> list[int]:
    if not all(part.strip().isdecimal() and 0 < int(part) <= 65536 for part in text.split(",")):
        raise argparse.ArgumentTypeError(f"{text} is not a list of numbers from 1 to 65536, such as 1,8")
    return [int(part) for part in text.split(",")]


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    if not (name and all(size.strip().isdecimal() for size in sizes.split(","))):
        raise argparse.ArgumentTypeError(f"{text} is not a name and sizes, such as x=3,224,224")
    return name, tuple(map(int, sizes.split(",")))


def _file(text: str) -> tuple[str, Path]:
    name, _, file = text.partition("=")
    if not file:
        raise argparse.ArgumentTypeError(f"{text} is not a name and a file, such as x=image.npy")
    return name, Path(file)
