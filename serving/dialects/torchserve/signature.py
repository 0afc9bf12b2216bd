"""Requests are opaque, so there is nothing to bind."""

from serving.core.declaration import Declaration
from serving.core.signature import Signature


def signature(declaration: Declaration) -> Signature:
    return Signature(declaration.spec)
