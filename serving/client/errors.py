"""The client raises the core's errors, and this one for both kinds of refused token."""

from serving.core.errors import ServingError


class Unauthorized(ServingError):
    """The token is missing or wrong, or does not allow this call."""
