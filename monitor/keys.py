"""Ed25519 keys in PEM files, as `openssl genpkey -algorithm ed25519` also writes them."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from monitor.errors import SetupError
from monitor.manifest import Manifest

_HOW = "make a pair with: hotserve publish --new_key FILE"


def create_pair(private: Path) -> Path:
    """Returns the public key's path. Never overwrites a key."""
    public = private.with_name(f"{private.name}.pub")
    for path in filter(os.path.lexists, (private, public)):
        raise SetupError(f"{path} already exists")
    key = Ed25519PrivateKey.generate()
    private.touch(0o600, exist_ok=False)
    private.write_bytes(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
    public.write_bytes(key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo))
    return public


def load_private(path: Path) -> Ed25519PrivateKey:
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if isinstance(key := pem.load_pem_private_key(_read(path), None), Ed25519PrivateKey):
            return key
    raise SetupError(f"{path} is not an Ed25519 private key in PEM form without a passphrase; {_HOW}")


def load_public(path: Path) -> Ed25519PublicKey:
    with suppress(ValueError, UnsupportedAlgorithm):
        text = _read(path)
        if b"PRIVATE KEY" in text:
            raise SetupError(f"{path} is a private key, which only the publisher should have")
        if text.count(b"BEGIN PUBLIC KEY") > 1:
            raise SetupError(f"{path} holds several keys: give --public_key once for each")
        if isinstance(key := pem.load_pem_public_key(text), Ed25519PublicKey):
            return key
    raise SetupError(f"{path} is not an Ed25519 public key in PEM form; {_HOW}")


def is_signed(manifest: Manifest, keys: Iterable[Ed25519PublicKey]) -> bool:
    for key in keys:
        with suppress(InvalidSignature):
            key.verify(manifest.signature, manifest.statement())
            return True
    return False


def _read(path: Path) -> bytes:
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content)).encode()  # PowerShell's `>` writes UTF-16
