"""The Serve application. A config file's `import_path` is `serving.ray_serve.application:build`."""

from typing import Any

from ray import serve

from serving.ray_serve.child import STOP_SECONDS
from serving.ray_serve.replica import Replica
from serving.ray_serve.settings import read_settings

_AT_A_TIME = 64  # two full batches; Ray's own 5 would leave nothing to batch
_SCALE_AT = 16
_QUEUED = 1024  # in each proxy; Ray's own queue has no bound


def build(arguments: dict[str, Any]) -> Any:
    settings = read_settings(arguments)
    size: dict[str, Any] = {"num_replicas": settings.replicas}
    if settings.max_replicas:
        bounds = {"min_replicas": settings.replicas, "max_replicas": settings.max_replicas}
        size = {"autoscaling_config": {**bounds, "target_ongoing_requests": _SCALE_AT}}
    deployment = serve.deployment(
        Replica,
        ray_actor_options={"num_cpus": settings.cpus, "num_gpus": settings.gpus},
        max_ongoing_requests=_AT_A_TIME,
        max_queued_requests=_QUEUED,
        health_check_period_s=2,
        graceful_shutdown_timeout_s=2 * STOP_SECONDS,
        logging_config={"enable_access_log": False},
        **size,
    )
    return deployment.bind(settings)
