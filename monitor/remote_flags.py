"""The flags that say where the remote is, shared by the monitor and the publisher."""

import argparse
import math
import os
import re
from pathlib import Path
from typing import NoReturn

from monitor import logs
from monitor.remotes import TYPES
from monitor.settings import Source


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse repeats the arguments that it does not know, and a misspelt flag's value may be a secret.
        heading, unknown, arguments = message.partition("unrecognized arguments: ")
        if unknown:
            message = (
                heading + unknown + (" ".join(re.findall(r"(?<!\S)--\w+", arguments)) or "a stray value")
            )
        super().error(logs.redact(re.sub(r"(ambiguous option: --\w+)=.*( could match)", r"\1\2", message)))


def add_remote_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "the remote ('${NAME}' in a URL or a login is read from the environment)"
    ).add_argument
    add("--type", choices=TYPES, help="general is HTTP(S); a whole URL needs no type")
    add("--remote_model_name", default=Source.model_name, metavar="NAME", help="the release in that folder")
    add("--remote_donefile_name", default=Source.donefile_name, metavar="NAME", help="changes with a release")
    add(
        "--unpacked_filename",
        default="",
        type=_inside,
        metavar="NAME",
        help="the model's folder in the release",
    )
    add("--model_id", default="", metavar="TEXT", help="tells apart the models that one key signs")
    add("--timeout", default=Source.timeout, type=seconds, metavar="SECONDS", help="longest silence")
    add("--general_host", type=expanded, metavar="URL", help="the HTTP(S) store; http:// may be left out")
    add(
        "--header",
        action="append",
        type=_header,
        metavar="'NAME: VALUE'",
        help="for HTTP(S); may be repeated",
    )
    add("--ftp_host", type=expanded, metavar="HOST", help="the FTP store")
    add("--ftp_port", default=Source.ftp_port, type=_port, metavar="PORT", help="its port")
    add("--ftp_username", default="", type=expanded, metavar="NAME", help="if empty, anonymous")
    add("--ftp_password", default="", type=expanded, metavar="TEXT", help="its password")
    add("--hadoop_bin", default=Source.hadoop_bin, metavar="PATH", help="the client for hdfs and afs")
    add("--fs_name", default="", type=expanded, metavar="URL", help="passed as fs.default.name")
    add("--fs_ugi", default="", type=expanded, metavar="USER,PASSWORD", help="passed as hadoop.job.ugi")


def source_of(flags: argparse.Namespace) -> Source:
    return Source(
        path=flags.remote_path,
        type=flags.type,
        host=flags.general_host,
        model_name=flags.remote_model_name,
        donefile_name=flags.remote_donefile_name,
        timeout=flags.timeout,
        headers=dict(flags.header or ()),
        ftp_host=flags.ftp_host,
        ftp_port=flags.ftp_port,
        ftp_username=flags.ftp_username,
        ftp_password=flags.ftp_password,
        hadoop_bin=flags.hadoop_bin,
        fs_name=flags.fs_name,
        fs_ugi=flags.fs_ugi,
    )


def expanded(text: str) -> str:
    """Any user can read a command line, so secrets come from the environment."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise argparse.ArgumentTypeError(f"the environment variable {match[1]} is not set")
        return os.environ[match[1]].rstrip("\r\n")  # a secret made from a file ends in a newline

    return re.sub(r"\$\{(\w+)\}", value, text)


def seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")


def count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _port(text: str) -> int:
    if count(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port")
    return int(text)


def _header(text: str) -> tuple[str, str]:
    if not (found := re.fullmatch(r"([\w-]+): *([!-~][ -~]*)", expanded(text).strip(), re.ASCII)):
        raise argparse.ArgumentTypeError("write a header as 'NAME: VALUE', in ASCII")
    logs.hide(found[2], found[2].split()[-1])  # with and without a word such as Bearer
    return found[1], found[2]


def _inside(text: str) -> str:
    if Path(text).is_absolute() or ".." in Path(text).parts:
        raise argparse.ArgumentTypeError(f"{text!r} is not a path inside the tar")
    return text
