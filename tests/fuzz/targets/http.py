"""However a stream is split, and whether or not its heads are known, it holds the requests that h11 finds."""

import asyncio
import contextlib
from functools import partial

import h11

from serving.core.dialect import Endpoints
from serving.core.errors import InvalidRequest, TooLarge
from serving.gateway.http import HttpConnection
from serving.gateway.http_routes import HttpRoutes
from tests.fuzz.choices import Choices
from tests.fuzz.comparing import assert_same
from tests.fuzz.transport import converse

_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_OFFER = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c"
_LINES = (
    b"Accept: */*",
    b"X-A: 1",
    b"x-a:2",
    b"X-Empty:",
    b"X-B: \t\xe9 b \t",
    b"Expect: 100-continue",
    _OFFER,
)
_LAST_LINES = (b"Connection: close", b"Connection: keep-alive")
_WORDS = (
    *(b"\r\n", b"\n", b"\r", b" ", b"\t", b":", b"0", b"99999", b"\r\n\r\n", b"CONNECT ", b"HTTP/1.0"),
    *(b"\r\n" + line for line in (*_LINES, *_LAST_LINES, b"Content-Length: 3", b" folded")),
    *(b"\r\nTransfer-Encoding: " + name for name in (b"chunked", b"gzip", b"gzip, chunked", b"")),
)
_REWRITTEN = (b"upgrade", b"transfer-encoding", b"content-length")  # by one side or the other


class Recorder:
    method = b""

    def __init__(self, is_slow: bool = False) -> None:
        self.routes = HttpRoutes([Endpoints(find_http=lambda _: self)])
        self._is_slow = is_slow

    def handle(self, exchange) -> None:
        self._seen.append((exchange.method, exchange.url, _kept(exchange.headers), bytes(exchange.body)))
        exchange.headers.clear()  # must not reach the next request with this head
        respond = partial(exchange.respond, 200, b"", [b"%d" % len(self._seen)])
        asyncio.get_running_loop().call_soon(respond) if self._is_slow else respond()

    def refuse(self, exchange, error) -> None:
        self.error = error
        exchange.respond(400, b"", [])

    async def read(self, pieces: list[bytes], idle_checks: int = 0) -> tuple[list, bytes, bool]:
        """The requests, the replies, and whether the connection has ended."""
        self._seen, self.error = [], None
        transport = await converse(partial(HttpConnection, self.routes), pieces, idle_checks)
        return self._seen, bytes(transport.written).replace(_CONTINUE, b""), transport.has_ended


def _kept(headers: dict[bytes, bytes]) -> dict[bytes, bytes]:
    return {name: value for name, value in headers.items() if name not in _REWRITTEN}


def _read_with_h11(stream: bytes) -> list:
    peer, requests = h11.Connection(h11.SERVER), []
    peer.receive_data(stream)
    with contextlib.suppress(h11.ProtocolError):
        while isinstance(head := peer.next_event(), h11.Request):
            body = b""
            while isinstance(event := peer.next_event(), h11.Data):
                body += event.data
            if not isinstance(event, h11.EndOfMessage):
                break
            requests.append((head.method, head.target, _kept(dict(head.headers)), body))
            peer.send(h11.Response(status_code=204, headers=[]))
            peer.send(h11.EndOfMessage())
            peer.start_next_cycle()
    return requests


def _request(choices: Choices) -> bytes:
    lines = [
        choices.pick((b"POST /a", b"GET /", b"PUT /b?c=%20", b"HEAD http://h/a")) + b" HTTP/1.1",
        b"Host: h",
    ]
    lines += choices.several(lambda: choices.pick(_LAST_LINES if choices.one_in(8) else _LINES), 3)
    body = choices.pick((b"", b"{}", b"GET / HTTP/1.1\r\n\r\n", choices.blob()))
    if choices.one_in(6):
        body = (body + bytes(range(251)) * 200)[: choices.pick((16_300, 16_383, 16_384, 16_385, 40_000))]
    if choices.one_in(3):
        lines.insert(1 + choices.below(len(lines)), b"Transfer-Encoding: chunked")
        extension, trailer = choices.pick((b"", b";a=b")), choices.pick((b"", b"X-A: 3\r\n"))
        chunks = [b"%x%b\r\n%b\r\n" % (len(chunk), extension, chunk) for chunk in choices.split(body)]
        body = b"".join(chunks) + b"0\r\n" + trailer + b"\r\n"
    elif body:
        lines.insert(1 + choices.below(len(lines)), b"Content-Length: %d" % len(body))
    return b"\r\n".join([*lines, b"", body])


async def _check(choices: Choices) -> None:
    kinds = choices.several(partial(_request, choices), 3, 1)
    requests = choices.several(lambda: choices.pick(kinds), 4, 1)
    is_damaged = choices.one_in(2)
    if is_damaged:
        index = choices.below(len(requests))
        requests[index] = choices.damaged(requests[index], _WORDS)
    stream = b"".join(requests)
    whole = await Recorder().read([stream])
    server = Recorder(is_slow=choices.one_in(2))
    # The second time, each head is a known one.
    for pieces in (requests, requests, choices.split(stream)):
        assert_same(whole, await server.read(pieces))
        assert server.error is None or type(server.error) in (InvalidRequest, TooLarge)
    expected = _read_with_h11(stream)
    if is_damaged:  # either may be the stricter, but what both accept they must read alike
        for ours, theirs in zip(whole[0], expected, strict=False):
            assert_same((*ours[:2], ours[3]), (*theirs[:2], theirs[3]))
    else:
        assert_same(whole[0], expected)
        # Some clients end a body with a line break. That begins no request, so it is no stall either.
        spaced = [piece for request in requests for piece in (request, b"\r\n")]
        assert_same(whole, await server.read(spaced, idle_checks=3))


def check(choices: Choices) -> None:
    asyncio.run(_check(choices))
