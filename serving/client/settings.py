"""Where a client connects, and how."""

import math
import re
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict, get_args
from urllib.parse import urlsplit

DEFAULT_ENDPOINT = "127.0.0.1:9393"
TransportName = Literal["http", "json", "grpc"]
TRANSPORTS: tuple[TransportName, ...] = get_args(TransportName)
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")


class Options(TypedDict, total=False):
    """The keywords of both clients. `Settings` has their defaults."""

    transport: TransportName
    timeout: float
    connect_timeout: float
    retries: int
    compress: bool
    token: str | None
    ca_file: str | Path | None
    cert_file: str | Path | None
    key_file: str | Path | None


@dataclass(frozen=True)
class Settings:
    transport: TransportName = "http"
    timeout: float = 60
    connect_timeout: float = 3
    retries: int = 4
    compress: bool = False
    token: str | None = field(default=None, repr=False)
    ca_file: str | Path | None = None
    cert_file: str | Path | None = None
    key_file: str | Path | None = None

    def __post_init__(self) -> None:
        if self.transport not in TRANSPORTS:
            raise ValueError(f"transport is {self.transport!r}, but must be one of {', '.join(TRANSPORTS)}")
        check_seconds("timeout", self.timeout)
        check_seconds("connect_timeout", self.connect_timeout)
        if self.retries < 0:
            raise ValueError(f"retries is {self.retries}, but must be 0 or more")
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            raise ValueError("the token must be printable ASCII, without a line break")
        for name in ("ca_file", "cert_file", "key_file"):
            if (path := getattr(self, name)) is not None and not Path(path).is_file():
                raise FileNotFoundError(f"{name} {path} is not a file")
        if self.key_file is not None and self.cert_file is None:
            raise ValueError("key_file needs cert_file")
        if self.cert_file is not None:
            self.tls_context()  # grpcio would only say that it cannot connect

    def tls_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca_file)
        if self.cert_file is not None:
            try:
                context.load_cert_chain(self.cert_file, self.key_file, password="")  # or it would prompt
            except ssl.SSLError:
                raise ValueError(
                    "cert_file and key_file must hold a certificate and its key, in PEM, with no password"
                ) from None
        return context

    @property
    def credentials(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.token}"} if self.token else {}


def check_seconds(name: str, seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise ValueError(f"{name} is {seconds}, but must be a positive number of seconds")
    return seconds


class Endpoint(NamedTuple):
    address: str  # host:port
    tls: bool


def parse_endpoints(given: str | Sequence[str], settings: Settings) -> list[Endpoint]:
    texts = [given] if isinstance(given, str) else given
    if not texts:
        raise ValueError("a client needs at least one endpoint")
    return [_parse_endpoint(text, settings) for text in texts]


def _parse_endpoint(text: str, settings: Settings) -> Endpoint:
    wants_tls = settings.ca_file is not None or settings.cert_file is not None
    url = urlsplit(text if "://" in text else f"//{text}")
    default_port = {"": 9393, "http": 80, "https": 443}.get(url.scheme)
    if not (default_port and url.hostname) or url.path.strip("/") or url.query or "@" in url.netloc:
        raise ValueError("an endpoint must be host:port, http://host:port or https://host:port")
    if wants_tls and url.scheme == "http":
        name = "cert_file" if settings.ca_file is None else "ca_file"
        raise ValueError(f"{name} is given, but {text} would not use TLS; write https://")
    if settings.token and not (wants_tls or url.scheme or _LOOPBACK.fullmatch(url.hostname)):
        raise ValueError(f"the token would go to {text} in the clear; write https://, or http:// to allow it")
    host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
    port = default_port if url.port is None else url.port
    return Endpoint(f"{host}:{port}", wants_tls or url.scheme == "https")
