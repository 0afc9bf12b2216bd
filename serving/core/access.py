"""What a dialect says about who may call a path. The gateway enforces it before it takes a large body."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from serving.core.errors import ServingError, Unauthenticated

# Neither of the first two needs a token. A probe needs no TLS either, since a kubelet has no certificate.
Right = Literal["probe", "open", "predict", "manage"]
Headers = Mapping[bytes, bytes]  # names in lower case; gRPC's metadata too


class OwnCheck(NamedTuple):
    """A dialect's own access control, beside the server's tokens."""

    require: Callable[[Headers], None] | None = None  # raises `ServingError`
    skips_preflights: bool = False  # a browser sends no key with these, and the endpoint only answers them


def challenge(error: ServingError) -> bytes:
    """The header line that HTTP wants with a 401."""
    return b"www-authenticate: Bearer\r\n" if isinstance(error, Unauthenticated) else b""
