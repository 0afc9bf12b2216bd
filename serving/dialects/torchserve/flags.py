"""TorchServe's flags, and ours."""

import argparse

from serving.core.admission import add_admission_flags
from serving.core.arguments import Refuse, add_transport_flag, between
from serving.core.config import Limits
from serving.core.observation import add_observation_flags
from serving.core.policy import add_policy_flags
from serving.core.security import add_security_flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--start", action="store_true", help="return once the models serve, or fail")
    action.add_argument("--stop", action="store_true", help="finish the accepted requests, and stop")
    action.add_argument("-v", "--version", action="store_true", help="show the version")
    flag = parser.add_argument
    flag("--foreground", action="store_true", help="stay until the server stops")
    flag("--model-store", metavar="DIR", help="the folder of archives")
    flag("--workflow-store", metavar="DIR", help="the folder of .war archives (default: the model store)")
    flag("--models", nargs="+", metavar="MODEL", help="to load at the start: all, x.mar, name=x.mar or a URL")
    flag("--ts-config", metavar="FILE", help="the properties file (default: ./config.properties)")
    flag("--ncs", "--no-config-snapshots", action="store_true", help="keep no registrations over a restart")
    flag("--disable-token-auth", "--dt", action="store_true", help="take calls without a key")
    flag("--enable-model-api", action="store_true", help="let calls register and unregister models")
    flag("--log-config", metavar="FILE", help="not honoured: the log goes to standard error")
    flag("--cpp-log-config", metavar="FILE", help="not honoured")
    flag("--plugins-path", "--ppath", action=Refuse, const="plugins are Java", help=argparse.SUPPRESS)

    group = parser.add_argument_group("hotserve's own")
    flag = group.add_argument
    flag("--port", type=between(int, 1, 65535), help="with --stop: the inference port of the server to stop")
    flag("--gateways", type=between(int, 1, 64), help="processes that speak to clients (default: by cores)")
    flag(
        "--max-queue",
        type=between(int, 1),
        default=Limits().max_queue,
        help="unanswered requests in each gateway (default: %(default)s)",
    )
    flag(
        "--request-timeout",
        type=between(float, 0.001, 1e9),
        metavar="SECONDS",
        help="for a request, its wait included (default: five times default_response_timeout)",
    )
    add_admission_flags(group, "-")
    add_policy_flags(parser, "-")
    add_transport_flag(parser, "-")
    add_observation_flags(parser, "-")
    add_security_flags(parser, "-")
