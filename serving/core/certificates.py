"""Reads and checks a port's certificate and key, for OpenSSL and for grpcio alike."""

import os
import ssl
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

from serving.core.memory_file import memory_file
from serving.core.secret_files import Read, read_secret
from serving.core.tls import Tls

# The server's order decides. HTTP/2 is spoken for gRPC alone, whose clients offer nothing else.
_PROTOCOLS = ["http/1.1", "h2"]


class Identity:
    """What the files held at one moment. Raises `ValueError`, with a message for the user."""

    def __init__(self, tls: Tls, read: Read = read_secret) -> None:
        if tls.key is None:
            key, chain = _read_keystore(tls.certificate, tls.keystore_password, read)
        else:
            chain, key = _read_certificates(tls.certificate, read), _read_key(tls.key, read)
        if chain[0].public_key() != key.public_key():
            raise ValueError(
                f"the key in {tls.key} is not that of the first certificate in {tls.certificate}"
            )
        if (end := chain[0].not_valid_after_utc) < datetime.now(UTC):
            raise ValueError(f"the certificate in {tls.certificate} expired on {end:%Y-%m-%d %H:%M} UTC")
        self.chain = _as_pem(chain)
        self.key = key.private_bytes(
            Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        self.client_ca = _as_pem(_read_certificates(tls.client_ca, read)) if tls.client_ca else None
        try:
            self.context = self._new_context()
        except ssl.SSLError as error:
            raise ValueError(f"OpenSSL refuses {tls.certificate}: {error.reason or error}") from None

    def _new_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # TLS 1.2 and later
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.set_alpn_protocols(_PROTOCOLS)
        with os.fdopen(memory_file("tls"), "wb") as file:  # `ssl` takes a key only from a file
            file.write(self.chain + self.key)
            file.flush()
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        if self.client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in grpcio, it need not be a root
            context.load_verify_locations(cadata=self.client_ca.decode())
        return context


def _read_certificates(path: str, read: Read) -> list[x509.Certificate]:
    content = read(path)
    try:
        certificates = x509.load_pem_x509_certificates(content)
    except (ValueError, x509.InvalidVersion):
        raise ValueError(f"{path} holds no whole certificate in PEM") from None
    if len(certificates) < content.count(b"-----BEGIN CERTIFICATE-----"):  # the library skips such a one
        raise ValueError(f"a certificate in {path} is cut short or damaged")
    return certificates


def _read_key(path: str, read: Read) -> PrivateKeyTypes:
    content = read(path)
    try:
        return serialization.load_pem_private_key(content, None)
    except TypeError:
        raise ValueError(f"the key in {path} has a password; `openssl pkey` can take it off") from None
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError(f"{path} holds no usable private key in PEM") from None


def _read_keystore(path: str, password: str, read: Read) -> tuple[PrivateKeyTypes, list[x509.Certificate]]:
    content = read(path)
    try:
        key, certificate, rest = pkcs12.load_key_and_certificates(content, password.encode() or None)
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError(f"{path} is no PKCS12 keystore, or its password is wrong") from None
    if key is None or certificate is None:
        raise ValueError(f"the keystore {path} holds no key with a certificate")
    return key, [certificate, *rest]


def _as_pem(certificates: list[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)
