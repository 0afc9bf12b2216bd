"""A remote store for tests: a real HTTP server on loopback, and a publisher."""

import os
import tarfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit


@dataclass(frozen=True)
class Request:
    method: str
    path: str  # decoded, without the leading slash or the query
    query: str
    headers: dict[str, str]


class Handler(SimpleHTTPRequestHandler):
    """Serves files as `python -m http.server` does, unless a fault is set for the path."""

    def __init__(self, owner: "FileServer", *args: Any) -> None:
        self.owner = owner
        super().__init__(*args, directory=str(owner.root))

    @property
    def file(self) -> Path:
        return Path(self.translate_path(self.path))

    def do_GET(self) -> None:
        self._answer(super().do_GET)

    def do_HEAD(self) -> None:
        self._answer(super().do_HEAD)

    def do_PUT(self) -> None:
        self._answer(self._store)

    def do_DELETE(self) -> None:
        self._answer(self._delete)

    def serve_file(self) -> None:
        """Give the normal answer, for faults that only add something to it."""
        writes = {"PUT": self._store, "DELETE": self._delete}
        {"GET": super().do_GET, "HEAD": super().do_HEAD, **writes}[self.command]()

    def begin(self, length: int | None, **headers: str) -> None:
        """Send a 200 status and headers, for faults that write the body themselves."""
        self.send_response(200)
        if length is not None:
            self.send_header("Content-Length", str(length))
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _store(self) -> None:
        content = self.rfile.read(length := int(self.headers["Content-Length"]))
        if len(content) == length:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            draft = self.file.with_name(f".{threading.get_ident()}.part")
            draft.write_bytes(content)
            draft.replace(self.file)
            self.begin(0)

    def _delete(self) -> None:
        self.file.unlink(missing_ok=True)
        self.begin(0)

    def _answer(self, normally: Callable[[], None]) -> None:
        url = urlsplit(self.path)
        request = Request(self.command, unquote(url.path).lstrip("/"), url.query, dict(self.headers))
        fault = self.owner.faults.get(request.path)
        self.owner.record(request)
        with suppress(ConnectionError):  # tests kill clients
            fault(self) if fault else normally()


Fault = Callable[[Handler], None]


class FileServer:
    """Serves `root` at `url` (no trailing slash). Set `faults["model.tar"]` to answer that path instead."""

    def __init__(self, root: Path, port: int = 0) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self.root = root
        self.requests: list[Request] = []
        self.faults: dict[str, Fault] = {}
        self.closing = threading.Event()
        self._arrived = threading.Condition()
        self._server = ThreadingHTTPServer(("127.0.0.1", port), partial(Handler, self))
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def record(self, request: Request) -> None:
        with self._arrived:
            self.requests.append(request)
            self._arrived.notify_all()

    def count(self, path: str, method: str = "GET") -> int:
        return sum(request.path == path and request.method == method for request in self.requests)

    def wait_for(self, path: str, more: int = 1, timeout: float = 30) -> None:
        """Wait until `path` has been asked for `more` more times."""
        with self._arrived:
            wanted = self.count(path) + more
            if not self._arrived.wait_for(lambda: self.count(path) >= wanted, timeout):
                raise TimeoutError(f"{path} was not asked for {more} more times")


def status(code: int) -> Fault:
    return lambda handler: handler.send_error(code)


def cut(after: int) -> Fault:
    """Promise the whole file, send `after` bytes and hang up."""

    def fault(handler: Handler) -> None:
        content = handler.file.read_bytes()
        handler.begin(len(content))
        handler.wfile.write(content[:after])

    return fault


def stall(after: int = 0) -> Fault:
    """Promise the whole file, send `after` bytes and then nothing until the server closes."""

    def fault(handler: Handler) -> None:
        cut(after)(handler)
        handler.owner.closing.wait()

    return fault


def in_ranges(most: int, etags: Iterator[str] | None = None) -> Fault:
    """Honour Range, but hang up after `most` bytes of each answer."""

    def fault(handler: Handler) -> None:
        content = handler.file.read_bytes()
        start = int(handler.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        handler.send_response(206 if start else 200)
        if start:
            handler.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        handler.send_header("Content-Length", len(content) - start)
        handler.send_header("Accept-Ranges", "bytes")
        handler.send_header("ETag", next(etags) if etags else "same")
        handler.send_header("Last-Modified", handler.date_time_string(0))
        handler.end_headers()
        handler.wfile.write(content[start : start + most] if handler.command == "GET" else b"")

    return fault


def touch(donefile: Path) -> None:
    """Give the donefile new content, since its time reaches clients only in whole seconds."""
    donefile.parent.mkdir(parents=True, exist_ok=True)
    draft = donefile.with_name(f".{donefile.name}.part")
    draft.write_text(f"{time.time_ns()}\n")
    draft.replace(donefile)


def publish(
    root: Path, tar_name: str, source_folder: Path, arcname: str, donefile: str = "fluid_time_file"
) -> None:
    """Put `source_folder` into `root/tar_name` as `arcname` ("." for no folder), then change the donefile."""
    root.mkdir(parents=True, exist_ok=True)
    tar = root / tar_name
    draft = tar.with_name(f".{tar.name}.part")
    compression = {".gz": "gz", ".tgz": "gz", ".bz2": "bz2", ".xz": "xz"}.get(tar.suffix, "")
    with tarfile.open(draft, f"w:{compression}") as archive:
        archive.add(os.path.realpath(source_folder), arcname)
    draft.replace(tar)
    touch(root / donefile)
