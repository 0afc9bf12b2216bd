"""`ray`: runs replicas on a Ray cluster."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from typing import Any, get_args

from serving.commands.help_text import add_examples
from serving.core.arguments import between
from serving.core.extras import require
from serving.ray_serve.settings import Command, Settings, read_settings

_GRPC_SERVICES = "serving.ray_serve.grpc_relay.add_services"


def main(argv: Sequence[str], program: str) -> int:
    parser = _parser(program)
    flags = parser.parse_args(argv)
    flags.command, *flags.server_flags = flags.server or ["serve"]
    arguments = {name: getattr(flags, name) for name in Settings.__struct_fields__}
    if not flags.stop:
        if not flags.remote_path:
            parser.error("--remote_path is required")
        if flags.command not in get_args(Command):
            parser.error(f"{flags.command!r} is none of {', '.join(get_args(Command))}")
        try:
            read_settings(arguments)
        except ValueError as error:
            parser.error(str(error))
    try:
        serve = require("ray.serve", "ray")
        # Never a cluster of our own: its head would call a cloud's metadata service.
        require("ray", "ray").init(address=flags.address, log_to_driver=False)
        return _stop(serve, flags.name) if flags.stop else _deploy(serve, flags, arguments)
    except (ImportError, ConnectionError, RuntimeError, ValueError) as error:
        print(f"{program}: {error}", file=sys.stderr)
        return 1


def _deploy(serve: Any, flags: argparse.Namespace, arguments: dict[str, Any]) -> int:
    from serving.ray_serve.application import build  # it imports Ray

    application = build(arguments)
    serve.start(
        proxy_location="HeadOnly" if flags.head_only else "EveryNode",
        http_options={"host": flags.host, "port": flags.port},
        grpc_options=flags.grpc_port
        and {"port": flags.grpc_port, "grpc_servicer_functions": [_GRPC_SERVICES]},
    )
    try:
        serve.run(application, name=flags.name, route_prefix=flags.route_prefix)
    except RuntimeError as error:  # it names only the deployment
        deployments = serve.status().applications[flags.name].deployments.values()
        raise RuntimeError("\n".join([str(error), *(each.message for each in deployments)])) from None
    print(f"{flags.name} is running; `hotserve ray --stop --name {shlex.quote(flags.name)}` ends it")
    return 0


def _stop(serve: Any, name: str) -> int:
    if name not in serve.status().applications:
        print(f"no application called {name} is running")
        return 0
    serve.delete(name)
    print(f"{name} has stopped")
    return 0


def _parser(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        program,
        description="Runs replicas on a Ray cluster. Each holds a server, and a monitor that follows "
        "--remote_path. The command returns once they serve.",
    )
    add_examples(
        parser,
        "--remote_path s3://models/ocr --replicas 2",
        "--remote_path s3://models/all --gpus 1 triton --probation=30",
        "--stop",
        usage="(--remote_path URL | --stop) [options] [SERVER [ITS FLAGS]]",
    )
    port = between(int, 1, 65535)
    add = parser.add_argument
    add("server", nargs=argparse.REMAINDER, metavar="SERVER", help="serve (default), triton or torchserve")
    add("--remote_path", metavar="URL", help="the store that every replica follows")
    add(
        "--monitor_flags",
        type=shlex.split,
        default=[],
        metavar="'FLAGS'",
        help="for the monitors, after an =",
    )
    add("--address", default="auto", help="the cluster's (default: $RAY_ADDRESS, or the one on this machine)")
    add("--name", default="hotserve", help="the application's (default: %(default)s)")
    add("--route_prefix", default="/", metavar="/PATH", help="sets applications apart (default: /)")
    add("--stop", action="store_true", help="finish the accepted requests, and remove the application")

    add = parser.add_argument_group("replicas").add_argument
    add("--replicas", type=int, default=1, metavar="N", help="how many (default: %(default)s)")
    add("--max_replicas", type=int, metavar="N", help="scale up to this many under load")
    add("--cpus", type=float, default=1, metavar="N", help="for each (default: %(default)s)")
    add("--gpus", type=float, default=0, metavar="N", help="for each; 0.5 shares a card (default: none)")

    add = parser.add_argument_group("Ray's proxies (the cluster's first application sets them)").add_argument
    add("--host", default="127.0.0.1", help="the address for HTTP (default: %(default)s)")
    add("--port", type=port, default=8000, help="for HTTP (default: %(default)s)")
    add(
        "--grpc_port",
        type=port,
        metavar="PORT",
        help="for gRPC, which Ray opens on every address (default: none)",
    )
    add("--head_only", action="store_true", help="one proxy on the head, not one on each node")
    return parser
