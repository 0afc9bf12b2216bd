"""One endpoint over HTTP/1.1, with a pool of connections."""

import asyncio

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from isal import igzip
from yarl import URL

from serving.client.errors import Unauthorized
from serving.client.settings import Endpoint, Settings
from serving.client.transport import Reply
from serving.core import errors
from serving.core.dialect import VERSION_HEADER, Bytes

_ERRORS: dict[int, type[errors.ServingError]] = {
    400: errors.InvalidRequest,
    401: Unauthorized,
    403: Unauthorized,
    404: errors.NotFound,
    413: errors.TooLarge,
    # A proxy's ways to say "later", which gRPC also reads as UNAVAILABLE.
    429: errors.Unavailable,
    502: errors.Unavailable,
    503: errors.Unavailable,
    504: errors.DeadlineExceeded,
}
_LARGE_BYTES = 64 << 10
_READ_BUFFER_BYTES = 4 << 20
_MAX_REASON_LENGTH = 4000


class _Parts(aiohttp.Payload):
    """Hands arrays to the socket as they lie. Joining them first would cost as much as sending them."""

    _autoclose = True

    def __init__(self, parts: list[Bytes]) -> None:
        super().__init__(parts)
        self._size = sum(map(len, parts))

    async def write(self, writer: AbstractStreamWriter) -> None:
        small = bytearray()
        for part in self._value:
            if len(part) < _LARGE_BYTES:
                small += part
                continue
            if small:
                await writer.write(small)
                small = bytearray()
            await writer.write(part)
        if small:
            await writer.write(small)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self._value).decode(encoding, errors)


class HttpTransport:
    def __init__(self, endpoint: Endpoint, settings: Settings, content_type: str) -> None:
        scheme = "https" if endpoint.tls else "http"
        self._address = endpoint.address
        self._url = URL(f"{scheme}://{endpoint.address}/GeneralModelService/inference")
        self._compress = settings.compress
        headers = {"content-type": content_type, "accept-encoding": "identity", **settings.credentials}
        if settings.compress:
            headers |= {"content-encoding": "gzip", "accept-encoding": "gzip"}
        self._pool = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=settings.tls_context() if endpoint.tls else True,
                limit=0,  # the server bounds its own queue, and batches better when it sees every call
            ),
            headers=headers,
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=settings.connect_timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=_READ_BUFFER_BYTES,
        )

    async def send(self, parts: list[Bytes], seconds_left: float) -> Reply:
        if self._compress:
            large = sum(map(len, parts)) >= _LARGE_BYTES
            parts = [await asyncio.to_thread(_gzip, parts) if large else _gzip(parts)]
        try:
            # A redirect would send the inputs, and perhaps the token, where the caller did not.
            async with self._pool.post(self._url, data=_Parts(parts), allow_redirects=False) as response:
                body = await response.read()
        except aiohttp.ClientResponseError as error:
            raise errors.InternalError(f"{self._address} did not answer in HTTP: {error.message}") from error
        except aiohttp.ClientConnectorCertificateError as error:
            raise errors.Unavailable(f"{self._address} is not trusted: {error.certificate_error}") from error
        except (aiohttp.ClientError, OSError) as error:
            raise errors.Unavailable(f"the connection to {self._address} failed: {error}") from error
        if response.status == 200:
            return Reply(body, response.headers.get(VERSION_HEADER, ""))
        reason = body[:_MAX_REASON_LENGTH].decode(errors="replace").strip()
        if not reason or response.status not in (*_ERRORS, 500):
            reason = f"{self._address} answered {response.status} {response.reason} {reason}".strip()
        raise _ERRORS.get(response.status, errors.InternalError)(reason)

    async def close(self) -> None:
        await self._pool.close()


def _gzip(parts: list[Bytes]) -> bytes:
    return bytes(igzip.compress(b"".join(parts), 1))
