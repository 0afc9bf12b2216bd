"""Where a port's certificate and key are."""

from pathlib import Path

from msgspec import Struct


class Tls(Struct, frozen=True):
    certificate: str  # in PEM with its chain, or else a PKCS12 keystore
    key: str | None  # None for a keystore
    client_ca: str | None = None  # if given, clients need a certificate too
    keystore_password: str = ""

    @property
    def files(self) -> list[str]:
        return [name for name in (self.certificate, self.key, self.client_ca) if name]

    def __repr__(self) -> str:
        return f"Tls({', '.join(self.files)})"


def check_tls(tls: Tls) -> Tls:
    """Returns it with absolute names. Raises `ValueError`, with a message for the user."""
    from serving.core.certificates import Identity  # a server without TLS is spared its imports

    Identity(tls)
    # Links stay unresolved, since a renewal may flip one.
    key, client_ca = (name and str(Path(name).absolute()) for name in (tls.key, tls.client_ca))
    return Tls(str(Path(tls.certificate).absolute()), key, client_ca, tls.keystore_password)
