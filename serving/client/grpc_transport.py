"""One endpoint over gRPC, on one channel."""

import asyncio
from contextlib import suppress
from pathlib import Path

import grpc

from serving.client.errors import Unauthorized
from serving.client.settings import Endpoint, Settings
from serving.client.transport import Reply
from serving.core import errors
from serving.core.dialect import VERSION_HEADER, Bytes
from serving.dialects.paddle.proto import general_model_service_pb2 as pb

_METHOD = f"/{pb.DESCRIPTOR.services_by_name['GeneralModelService'].full_name}/inference"
_ERRORS: dict[grpc.StatusCode, type[errors.ServingError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: errors.InvalidRequest,
    grpc.StatusCode.UNAUTHENTICATED: Unauthorized,
    grpc.StatusCode.PERMISSION_DENIED: Unauthorized,
    grpc.StatusCode.NOT_FOUND: errors.NotFound,
    grpc.StatusCode.UNIMPLEMENTED: errors.NotFound,
    grpc.StatusCode.RESOURCE_EXHAUSTED: errors.TooLarge,
    grpc.StatusCode.UNAVAILABLE: errors.Unavailable,
    grpc.StatusCode.DEADLINE_EXCEEDED: errors.DeadlineExceeded,
}
_LARGER_BLOCK_BYTES = 8 << 20
_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),  # as over HTTP
    ("grpc.enable_retries", 0),  # ours are the only ones
    # A channel fails calls at once while it waits to reconnect, by default for up to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),  # or a new client would inherit that wait
)


class GrpcTransport:
    """Not on `grpc.aio`, whose one poller logs errors once a process has a second event loop."""

    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        # Each request is copied twice, and glibc would give those pages back and fault them in again on
        # every call, at nearly twice the cost. It keeps them once it has seen a larger block freed.
        bytes(_LARGER_BLOCK_BYTES)
        # Despite its name, this option is the time that a connection may take.
        options = (*_OPTIONS, ("grpc.min_reconnect_backoff_ms", int(settings.connect_timeout * 1000)))
        compression = grpc.Compression.Gzip if settings.compress else None
        target = f"dns:///{endpoint.address}"
        if endpoint.tls:
            files = settings.ca_file, settings.key_file or settings.cert_file, settings.cert_file
            credentials = grpc.ssl_channel_credentials(
                *(Path(name).read_bytes() if name else None for name in files)
            )
            self._channel = grpc.secure_channel(target, credentials, options, compression)
        else:
            self._channel = grpc.insecure_channel(target, options, compression)
        self._call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(_METHOD)
        self._metadata = tuple(settings.credentials.items())

    async def send(self, parts: list[Bytes], seconds_left: float) -> Reply:
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # a cancelled call can outlive its loop
                loop.call_soon_threadsafe(ended.set)

        call = self._call.future(b"".join(parts), seconds_left, self._metadata)
        call.add_done_callback(wake)
        try:
            await ended.wait()
        finally:
            call.cancel()
        if (code := call.code()) != grpc.StatusCode.OK:
            raise _ERRORS.get(code, errors.InternalError)(call.details() or code.name)
        trailers = {key: str(value) for key, value in call.trailing_metadata() or ()}
        return Reply(call.result(), trailers.get(VERSION_HEADER, ""))

    async def close(self) -> None:
        self._channel.close()
