"""The server under test, and requests to it as bytes."""

import http.client
import json
import ssl
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from serving.client.settings import Endpoint, Settings

_MOST_METADATA_BYTES = 16 << 20
REASON_BYTES = 300


class BenchFailed(Exception):
    pass


def refusal(status: int, body: bytes) -> str:
    return f"HTTP {status} {' '.join(body[:REASON_BYTES].decode(errors='replace').split())}".strip()


@dataclass(frozen=True)
class Target:
    endpoint: Endpoint
    settings: Settings

    @property
    def host_and_port(self) -> tuple[str, int]:
        host, _, port = self.endpoint.address.rpartition(":")
        return host.strip("[]"), int(port)

    def tls(self) -> ssl.SSLContext | None:
        return self.settings.tls_context() if self.endpoint.tls else None

    def message(self, path: str, headers: Mapping[str, str], body: bytes) -> bytes:
        fields = {"host": self.endpoint.address, "content-length": len(body), **self.settings.credentials}
        lines = [
            f"POST {path} HTTP/1.1",
            *(f"{name}: {value}" for name, value in {**fields, **headers}.items()),
        ]
        if not all(line.isascii() and line.isprintable() for line in lines):
            raise BenchFailed("--host, --path and --content_type must be plain ASCII")
        return "\r\n".join([*lines, "", ""]).encode() + body

    def get_json(self, path: str) -> Any:
        (host, port), timeout = self.host_and_port, self.settings.timeout
        connection = (
            http.client.HTTPSConnection(host, port, timeout=timeout, context=self.tls())
            if self.endpoint.tls
            else http.client.HTTPConnection(host, port, timeout=timeout)
        )
        try:
            with closing(connection):
                connection.request("GET", path, headers=self.settings.credentials)
                reply = connection.getresponse()
                body = reply.read(_MOST_METADATA_BYTES)
        except (OSError, http.client.HTTPException) as error:
            raise BenchFailed(f"{self.endpoint.address} did not answer: {error}") from None
        if reply.status != 200:
            hint = "; for a TorchServe handler, give --payload" * (reply.status == 404)
            raise BenchFailed(f"GET {path} gave {refusal(reply.status, body)}{hint}")
        try:
            return json.loads(body)
        except ValueError:
            raise BenchFailed(f"GET {path} gave no JSON") from None
