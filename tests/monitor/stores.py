"""Remote stores that start in a moment, each with a way to reach its files behind the monitor's back."""

import shlex
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

FOLDER = "模型 库/ocr"
PASSWORD = "open-sesame"


@dataclass
class Store:
    """`url` is the remote's folder, and `root` where that lies on the disk."""

    url: str
    root: Path
    flags: Sequence[str] = ()
    env: dict[str, str] = field(default_factory=dict)

    def put(self, name: str, content: bytes) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(content)

    def get(self, name: str) -> bytes:
        return (self.root / name).read_bytes()

    def names(self) -> set[str]:
        return {path.name for path in self.root.iterdir()}


@contextmanager
def ftp_server(root: Path, port: int = 0, handler: type[FTPHandler] = FTPHandler) -> Iterator[int]:
    """Gives the port. The user is `me`."""
    root.mkdir(parents=True, exist_ok=True)
    users = DummyAuthorizer()
    users.add_user("me", PASSWORD, str(root), perm="elradfmw")
    handler = type("Handler", (handler,), {"authorizer": users, "auth_failed_timeout": 0.01})
    server = FTPServer(("127.0.0.1", port), handler, ioloop=IOLoop())
    closing = threading.Event()

    def serve() -> None:
        while not closing.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield server.address[1]
    finally:
        closing.set()
        thread.join()


def hadoop_store(home: Path) -> Store:
    """With Paddle Serving's flags for AFS."""
    client = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("hadoop.py"))])
    flags = ["--type=afs", f"--hadoop_bin={client}", "--fs_name=afs://cluster:9902", "--fs_ugi=me,${SECRET}"]
    return Store(f"/{FOLDER}", home / FOLDER, flags, {"FAKE_HDFS": str(home), "SECRET": PASSWORD})
