"""Bearer tokens, and their files."""

import codecs
import hashlib
import hmac
import re
from pathlib import Path

from serving.core.secret_files import Read, read_secret

_TOKEN = re.compile(rb"[!-~]+")


class Tokens:
    """Those of one file. Raises `ValueError`, with a message that quotes none of it."""

    def __init__(self, path: str, read: Read = read_secret) -> None:
        self._digests = []
        for number, line in enumerate(read(path).splitlines(), 1):
            if (token := line.removeprefix(codecs.BOM_UTF8).strip()) and not token.startswith(b"#"):
                if not _TOKEN.fullmatch(token):
                    raise ValueError(f"line {number} of {path} is no token: it must be ASCII, without spaces")
                self._digests.append(hashlib.sha256(token).digest())

    def __len__(self) -> int:
        return len(self._digests)

    def __contains__(self, token: bytes) -> bool:
        """Digests are compared, and all of them, so the time tells nothing of a token or its length."""
        digest = hashlib.sha256(token).digest()
        return sum(hmac.compare_digest(digest, known) for known in self._digests) > 0


def check_token_file(path: Path) -> str:
    """Returns its name for the server's config. Links stay unresolved, since a renewal may flip one."""
    if not Tokens(str(path)):
        raise ValueError(f"{path} holds no token")
    return str(path.absolute())


def bearer_token(authorization: bytes) -> bytes:
    """From the header's value. Empty if it holds none."""
    scheme, _, token = authorization.strip().partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else b""
