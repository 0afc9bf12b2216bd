"""Decides whether a request may pass, by the server's tokens and its dialect's own checks."""

from collections.abc import Callable

from serving.core.access import Headers, OwnCheck, Right
from serving.core.errors import Forbidden, Unauthenticated
from serving.core.renewal import renewed_tokens
from serving.core.security import Security
from serving.core.tokens import bearer_token


class Gate:
    def __init__(self, security: Security) -> None:
        self.has_tokens = security.has_tokens
        self._users, self._admins = (
            renewed_tokens(name, security.last_good) if name else None
            for name in (security.token_file, security.admin_token_file)
        )

    def check_for(self, right: Right, own: OwnCheck) -> Callable[[Headers], None] | None:
        """The check raises `ServingError`. There is none for what is open to all."""
        if not ((right == "manage" and self.has_tokens) or (right == "predict" and self._users)):
            return own.require

        def require(headers: Headers) -> None:
            self._require_token(right, bearer_token(headers.get(b"authorization", b"")))
            if own.require:
                own.require(headers)

        return require

    def _require_token(self, right: Right, token: bytes) -> None:
        if not token:
            raise Unauthenticated("this call needs a token; send `Authorization: Bearer TOKEN`")
        if self._users and token in self._users.current:
            if right == "predict" or (self._admins and token in self._admins.current):
                return
            raise Forbidden("this token may only predict; this call needs one from the admin token file")
        if not (self._admins and token in self._admins.current):
            raise Unauthenticated("the token is not one that this server knows")
