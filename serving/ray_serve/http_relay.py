"""Passes an HTTP request from Ray to the replica's server, and streams the reply back."""

from collections.abc import AsyncIterator, Iterable

import aiohttp
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from yarl import URL

from serving.ray_serve.launch import HOST

# These describe one connection, not the message.
_HOP = frozenset({b"connection", b"keep-alive", b"te", b"transfer-encoding", b"upgrade", b"expect"})
_NOT_IN_REPLIES = _HOP | {b"date", b"server", b"x-request-id"}  # Ray's proxy adds its own
_CHECK = aiohttp.ClientTimeout(total=5)


class HttpRelay:
    def __init__(self, port: int) -> None:
        self._origin = f"http://{HOST}:{port}"
        # Ray bounds the requests at a time, and the server their duration.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
        )

    async def passes(self, check: str) -> bool:
        try:
            async with self._session.get(f"{self._origin}/v2/health/{check}", timeout=_CHECK) as reply:
                return reply.status == 200
        except (aiohttp.ClientError, TimeoutError):
            return False

    async def forward(self, request: Request) -> Response:
        scope = request.scope
        path = scope["raw_path"].decode("latin-1").removeprefix(scope["root_path"]).removeprefix("/")
        query = scope["query_string"].decode("latin-1")
        has_body = "content-length" in request.headers or "transfer-encoding" in request.headers
        reply = await self._session.request(
            request.method,
            URL(f"{self._origin}/{path}{'?' * bool(query)}{query}", encoded=True),
            headers=[
                (name.decode(), value.decode(errors="replace"))
                for name, value in _without(_HOP, request.headers.raw)
            ],
            data=request.stream() if has_body else None,
            allow_redirects=False,
        )
        response = StreamingResponse(_parts(reply), reply.status)
        response.raw_headers = _without(_NOT_IN_REPLIES, reply.raw_headers)
        return response

    async def close(self) -> None:
        await self._session.close()


async def _parts(reply: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    async with reply:
        async for part in reply.content.iter_any():
            yield part


def _without(names: frozenset[bytes], headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in headers if name.lower() not in names]
