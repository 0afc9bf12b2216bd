"""Certificates, tokens, and clients that show them."""

import contextlib
import http.client
import socket
import ssl
import subprocess
from pathlib import Path

import grpc
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from tests.protocol.helpers import Wire
from tests.support.program import PATIENCE

USER, ADMIN = "user-4f1c9a7e", "admin-b83d02c6"
KEYSTORE_PASSWORD = "changeit-7d1"
PING = b"GET /v2/health/live HTTP/1.1\r\n\r\n"


def bearer(token: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {token}"} if token else {}


class Secrets:
    """A folder with an authority, a server's and a client's certificate, and both files of tokens."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.authority = trustme.CA()
        self.ca, self.cert, self.key = folder / "ca.pem", folder / "server.pem", folder / "server.key"
        self.client_cert, self.client_key = folder / "client.pem", folder / "client.key"
        self.tokens, self.admin_tokens = folder / "tokens", folder / "admin tokens"
        self.authority.cert_pem.write_to_path(self.ca)
        self.issue(self.cert, self.key)
        self.issue(self.client_cert, self.client_key)
        self.tokens.write_bytes(f"\ufeff# 客户\r\nanother\r\n\r\n {USER}\r\n".encode())
        self.admin_tokens.write_text(ADMIN)

    def issue(self, cert: Path, key: Path, **options) -> None:
        issued = self.authority.issue_cert("127.0.0.1", "localhost", **options)
        issued.private_key_pem.write_to_path(key)
        issued.cert_chain_pems[0].write_to_path(cert)

    def keystore(self, cert: Path, key: Path) -> Path:
        content = pkcs12.serialize_key_and_certificates(
            b"own",
            serialization.load_pem_private_key(key.read_bytes(), None),
            x509.load_pem_x509_certificate(cert.read_bytes()),
            None,
            serialization.BestAvailableEncryption(KEYSTORE_PASSWORD.encode()),
        )
        cert.with_suffix(".p12").write_bytes(content)
        return cert.with_suffix(".p12")

    def flags(self, separator: str, *names: str) -> list[str]:
        """All five, unless some are named."""
        files = {"tls_cert": self.cert, "tls_key": self.key, "tls_client_ca": self.ca}
        files |= {"token_file": self.tokens, "admin_token_file": self.admin_tokens}
        return [f"--{name.replace('_', separator)}={files[name]}" for name in names or files]

    def context(self, certified: bool = True) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca)
        if certified:
            context.load_cert_chain(self.client_cert, self.client_key)
        return context

    def channel(self, port: int, certified: bool = True) -> grpc.Channel:
        own = (self.client_key.read_bytes(), self.client_cert.read_bytes()) if certified else ()
        options = {"max_receive_message_length": -1, "use_local_subchannel_pool": 1, "enable_http_proxy": 0}
        return grpc.secure_channel(
            f"127.0.0.1:{port}",
            grpc.ssl_channel_credentials(self.ca.read_bytes(), *own),
            [(f"grpc.{key}", value) for key, value in options.items()],
        )

    def curl(self, *arguments, certified: bool = True) -> subprocess.CompletedProcess:
        own = ["--cert", self.client_cert, "--key", self.client_key] if certified else []
        command = ["curl", "-sS", "--noproxy", "*", "--cacert", self.ca, *own, *arguments]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE)


class TlsWire(Wire):
    def __init__(self, port: int, context: ssl.SSLContext) -> None:
        plain = socket.create_connection(("127.0.0.1", port), PATIENCE)
        self.socket = context.wrap_socket(plain, server_hostname="127.0.0.1")
        self.stream = self.socket.makefile("rb")
        self.send = self.socket.sendall


def send(port: int, context: ssl.SSLContext | None, method: str, path: str, body=None, headers=None):
    """The reply, with its `body` read. Without a context, in plain HTTP."""
    kind = http.client.HTTPSConnection if context else http.client.HTTPConnection
    options = {"context": context} if context else {}
    with contextlib.closing(kind("127.0.0.1", port, timeout=PATIENCE, **options)) as connection:
        connection.request(method, path, body, headers or {})
        reply = connection.getresponse()
        reply.body = reply.read()
        return reply


def call(channel: grpc.Channel, method: str, body: bytes = b"", token: str | None = None, **metadata):
    """The finished call."""
    future = channel.unary_unary(method).future(body, PATIENCE, tuple((bearer(token) | metadata).items()))
    future.exception()
    return future
