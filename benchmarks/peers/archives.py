"""One .mar, for hotserve and for the real TorchServe."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import orjson

from benchmarks.peers.calls import MODEL, Call, Headers
from benchmarks.peers.models import FLOATS, FLOATS_ANSWER, WEIGHTS
from benchmarks.peers.servers import Contender, Pair, hotserve, scratch
from tests.compat.torchserve import peer as torchserve
from tests.support.torchserve import OPEN, TorchServer, archive

_HANDLER = f"""\
import json

import numpy as np

W = np.array({WEIGHTS.tolist()}, "float32")


def handle(requests, context):
    if requests is None:
        return None
    # TorchServe's status line has no reason by default, and h2load takes such a reply for a failure.
    context.set_all_response_status(200, "OK")
    bodies = [request.get("data") or request.get("body") for request in requests]
    rows = [json.loads(body) if isinstance(body, (bytes, bytearray)) else body for body in bodies]
    return [{{"y": y}} for y in (np.array([row["x"] for row in rows], "float32") @ W).tolist()]
"""
# By default it writes several lines for every request.
_QUIET = '<Configuration><Loggers><Root level="off"/></Loggers></Configuration>'
_BODY = orjson.dumps({"x": FLOATS["x"][0].tolist()})
_FORM = b'--edge\r\nContent-Disposition: form-data; name="data"; filename="x"\r\n\r\n%b\r\n--edge--\r\n'


def _is_right(reply: bytes, _: Headers) -> bool:
    return orjson.loads(reply) == {"y": FLOATS_ANSWER["y"][0].tolist()}


JSON_CALL = Call([f"/predictions/{MODEL}"], _BODY, {"content-type": "application/json"}, _is_right)
MULTIPART_CALL = Call(
    JSON_CALL.paths,
    _FORM % _BODY.ljust(50_000),  # as large as a small photograph
    {"content-type": "multipart/form-data; boundary=edge"},
    _is_right,
)


class TorchServeSettings(NamedTuple):
    workers: int
    batch_size: int

    def __str__(self) -> str:
        return f"{self.workers} worker{'s' * (self.workers > 1)}, batches of {self.batch_size}"


class TorchServePair(Pair):
    peer_name = "TorchServe"
    candidates = tuple(TorchServeSettings(*each) for each in ((1, 1), (2, 1), (1, 8), (2, 8)))
    warm_up = 15.0  # its JVM compiles for about ten seconds

    @contextlib.contextmanager
    def ours(self, flags: Sequence[str]) -> Iterator[Contender]:
        with scratch() as home:
            flags = ["--ncs", "--disable-token-auth", "--models", _write_archive(home), *flags]
            with hotserve(lambda: TorchServer(home, *flags)) as server:
                yield server

    @contextlib.contextmanager
    def peer(self) -> Iterator[Callable[[TorchServeSettings], Contender]]:
        """The model is registered anew for each setting, so that the JVM stays warm."""
        torchserve.build()
        with scratch() as home:
            file = _write_archive(home)
            (home / "log4j2.xml").write_text(_QUIET)
            launched = time.monotonic()
            flags = *OPEN, "--log-config", str(home / "log4j2.xml")
            with torchserve.Peer(home, *flags, disable_system_metrics="true") as server:

                @functools.lru_cache(maxsize=1)
                def use(settings: TorchServeSettings) -> Contender:
                    server.manage("DELETE", f"/models/{MODEL}")
                    query = f"initial_workers={settings.workers}&batch_size={settings.batch_size}"
                    server.must("POST", f"/models?url={file}&{query}&max_batch_delay=1&synchronous=true")
                    return Contender(server.process.pid, server.ports["inference"], 0, launched)

                yield use


def _write_archive(home: Path) -> str:
    (handler := home / "linear_handler.py").write_text(_HANDLER)
    return archive(home / "store", MODEL, handler).name


PAIR = TorchServePair()
