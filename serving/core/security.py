"""Who may connect, and what they may call. Every dialect takes the same flags for this."""

import argparse
from pathlib import Path

from msgspec import Struct

from serving.core.tls import Tls, check_tls
from serving.core.tokens import check_token_file


class Security(Struct, frozen=True):
    tls: Tls | None = None  # for every port but that of the metrics
    token_file: str | None = None
    admin_token_file: str | None = None
    # Only in a gateway's copy. It starts from these, since the files may have gone wrong by then.
    last_good: dict[tuple[str, ...], tuple[bytes, ...]] = {}

    def __repr__(self) -> str:
        return f"Security({self.tls}, {self.token_file}, {self.admin_token_file})"

    @property
    def has_tokens(self) -> bool:
        return bool(self.token_file or self.admin_token_file)


_FLAGS = {
    "tls_cert": "the server's certificate and its chain, in PEM; turns TLS on",
    "tls_key": "its private key, in PEM",
    "tls_client_ca": "take only clients whose certificates these authorities signed",
    "token_file": "bearer tokens that may predict, one on each line",
    "admin_token_file": "bearer tokens that may also manage the server",
}


def add_security_flags(parser: argparse.ArgumentParser, separator: str) -> None:
    """`separator` is what the dialect puts between the words of a flag."""
    group = parser.add_argument_group("security", "Files are read again when they change.")
    for name, text in _FLAGS.items():
        group.add_argument(f"--{name.replace('_', separator)}", metavar="FILE", help=text)


def read_security(flags: argparse.Namespace) -> Security:
    """Raises `ValueError`, with a message for the user."""
    return checked_security(**{name: getattr(flags, name) for name in _FLAGS})


def checked_security(
    tls_cert: str | None = None,
    tls_key: str | None = None,
    tls_client_ca: str | None = None,
    token_file: str | None = None,
    admin_token_file: str | None = None,
) -> Security:
    """Raises `ValueError`, with a message for the user."""
    # An empty name, as from a variable that is not set, must not turn a protection off.
    if "" in (tls_cert, tls_key, tls_client_ca, token_file, admin_token_file):
        raise ValueError("the name of a TLS or token file is empty")
    tls = None
    if tls_cert and tls_key:
        tls = check_tls(Tls(tls_cert, tls_key, tls_client_ca))
    elif tls_cert or tls_key or tls_client_ca:
        raise ValueError("TLS needs both the server's certificate and its key")
    users, admins = (name and check_token_file(Path(name)) for name in (token_file, admin_token_file))
    return Security(tls, users, admins)
