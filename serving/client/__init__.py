"""The Python client: numpy arrays in and out. See docs/clients.md."""

from serving.client.asynchronous import AsyncClient
from serving.client.blocking import Client
from serving.client.errors import Unauthorized
from serving.client.tensors import Result
from serving.core.errors import (
    DeadlineExceeded,
    InternalError,
    InvalidRequest,
    NotFound,
    ServingError,
    TooLarge,
    Unavailable,
)

__all__ = [
    "AsyncClient",
    "Client",
    "DeadlineExceeded",
    "InternalError",
    "InvalidRequest",
    "NotFound",
    "Result",
    "ServingError",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
]
