"""KServe's v2 protocol with Triton's extensions, by the role of the port."""

from serving.core.dialect import Backend, Endpoints
from serving.dialects.triton.wire.grpc_service import grpc_services
from serving.dialects.triton.wire.http_routes import HttpRoutes
from serving.dialects.triton.wire.inference import Inferences
from serving.dialects.triton.wire.regions import Regions
from serving.dialects.triton.wire.service import Service


def endpoints(backend: Backend, role: str) -> Endpoints:
    if role == "metrics":
        return Endpoints()
    service = Service(backend)
    inferences = Inferences(backend, Regions(dict, backend.config.limits.max_body_bytes), "")
    return Endpoints(
        find_http=HttpRoutes(service, inferences).find if role != "grpc" else None,
        grpc=grpc_services(service, inferences) if role != "http" else {},
    )
