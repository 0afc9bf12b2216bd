"""KServe's v2 protocol with Triton's extensions, by the role of the port."""

from functools import partial

import msgspec

from serving.core.dialect import Backend, Endpoints
from serving.dialects.triton.restrictions import Restrictions, restriction_of, right_to
from serving.dialects.triton.wire.bundles import Bundles
from serving.dialects.triton.wire.control import Control
from serving.dialects.triton.wire.grpc_service import grpc_services
from serving.dialects.triton.wire.http_calls import AwaitedEndpoint
from serving.dialects.triton.wire.http_routes import HttpRoutes
from serving.dialects.triton.wire.inference import Inferences
from serving.dialects.triton.wire.options import read_options
from serving.dialects.triton.wire.regions import Regions
from serving.dialects.triton.wire.service import Service
from serving.dialects.triton.wire.statuses import status_of


class _Restricted(msgspec.Struct):
    """Fields of the dialect's `Settings`."""

    http_restrictions: Restrictions
    grpc_restrictions: Restrictions


def endpoints(backend: Backend, role: str) -> Endpoints:
    """Any role but Triton's three is another dialect's port, which gets both HTTP and gRPC."""
    if role == "metrics":
        from serving.dialects.triton.wire.metrics import serve_metrics  # other servers are spared its imports

        return Endpoints(
            {b"/metrics": AwaitedEndpoint({b"GET": partial(serve_metrics, backend)})}, right=lambda _: "open"
        )
    options, service, control = read_options(backend.config), Service(backend), Control(backend)
    regions = Regions(control.manager.regions, backend.config.limits.max_pending_bytes)
    pattern = options.grpc_header_pattern if role == "grpc" else options.http_header_pattern
    bundles = Bundles(Inferences(backend, regions, pattern), backend.config)
    restrictions: Restrictions = {}
    if backend.config.dialect == "triton":
        restricted = msgspec.msgpack.decode(backend.config.settings, type=_Restricted)
        restrictions = restricted.grpc_restrictions if role == "grpc" else restricted.http_restrictions
    subject = "protocol" if role == "grpc" else "API"
    return Endpoints(
        find_http=None if role == "grpc" else HttpRoutes(service, control, bundles).find,
        grpc={} if role == "http" else grpc_services(service, control, bundles),
        right=right_to,
        own_check=partial(restriction_of, restrictions, subject) if restrictions else None,
        grpc_refusal=lambda error: (status_of(error).grpc, str(error)),
    )
