"""Logging that keeps secrets out."""

import logging
import re

from monitor.log_lines import JsonLines, TextLines

# After a scheme, or `user:password@` on its own. Bounded, since names from an archive get here too.
_USER = re.compile(r"(?<=://)[^\s/]*@|(?<![^\s/:=])[^\s/:=]+:[^\s/]{0,2048}@")
_QUERY = re.compile(r"\?[^\s'\"]+")
_SHORTEST_SECRET = 4  # hiding a shorter one would garble every line, and so give it away

_secrets: set[str] = set()


def hide(*secrets: str) -> None:
    """Keep these out of every message, should a server or a client program repeat them."""
    _secrets.update(secret for secret in secrets if len(secret) >= _SHORTEST_SECRET)


def redact(text: str) -> str:
    """Hide logins and queries (where signed URLs carry their token) in anything that may quote a URL."""
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _QUERY.sub("?***", _USER.sub("***@", text))


def configure(debug: bool, speaker: str = "monitor", as_json: bool = False, by_model: bool = False) -> None:
    """`by_model` says that each model has a thread, named after its folder."""
    handler = logging.StreamHandler()
    if as_json:
        handler.setFormatter(JsonLines(speaker, redact, **({"model": "threadName"} if by_model else {})))
    else:
        handler.setFormatter(TextLines(f"{speaker} %(threadName)s:" if by_model else f"{speaker}:", redact))
    # Not the root logger: at debug level, libraries print whole requests.
    logger = logging.getLogger("monitor")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
